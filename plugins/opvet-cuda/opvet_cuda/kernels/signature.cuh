// Lets static_assert compare a kernel's parameters with the arguments of its launch.
template <class T> struct opvet_kind { static constexpr char value = __is_class(T) || __is_union(T) ? 's' : 'i'; };
template <class T> struct opvet_kind<T*> { static constexpr char value = 'p'; };
template <class T> struct opvet_kind<T* __restrict__> { static constexpr char value = 'p'; };
template <> struct opvet_kind<float> { static constexpr char value = 'f'; };
template <> struct opvet_kind<double> { static constexpr char value = 'f'; };

template <class Kernel> struct opvet_signature;
template <class... P> struct opvet_signature<void(P...)> {
  static constexpr int count = sizeof...(P);
  __device__ static constexpr bool takes(int i, char kind, unsigned long long least, unsigned long long most) {
    const char kinds[] = {opvet_kind<P>::value..., 0};
    const unsigned long long sizes[] = {sizeof(P)..., 0};
    return i >= count || (kinds[i] == kind && least <= sizes[i] && sizes[i] <= most);
  }
};
