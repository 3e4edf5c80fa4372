/* opvet.h: lets opvet test kernels in C or C++. C99, with no dependency but the standard library, and no heap.
 *
 *     static opvet_status run(opvet_case *c) { ... }
 *     OPVET_BACKEND(run)
 *
 * Built with -shared -fPIC, that is a library:   opvet run SUITE -b c:library=./kernels.so
 * Built plainly, it is a program:                opvet run SUITE -b exec:command=./kernels
 * The program also answers exported cases:       ./kernels FOLDER [FIRST_NUMBER]
 *
 * Where there is no command line, or to choose the memory, leave OPVET_BACKEND out and call opvet_serve.
 * Standard output carries the program's replies, so print to stderr.
 * SPDX-License-Identifier: Apache-2.0 */
#ifndef OPVET_H
#define OPVET_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The version of what passes between opvet and this header. opvet refuses one that it does not know. */
#define OPVET_INTERFACE 1

/* 16-bit and 8-bit floats are their bits. A bool or a 4-bit integer takes a byte, as an ordinary integer. */
typedef enum {
  OPVET_FLOAT64, OPVET_FLOAT32, OPVET_FLOAT16, OPVET_BFLOAT16, OPVET_FLOAT8_E4M3FN, OPVET_FLOAT8_E5M2,
  OPVET_INT4, OPVET_INT8, OPVET_INT16, OPVET_INT32, OPVET_INT64,
  OPVET_UINT4, OPVET_UINT8, OPVET_UINT16, OPVET_UINT32, OPVET_UINT64, OPVET_BOOL, OPVET_INT2, OPVET_UINT2,
  OPVET_FLOAT8_E4M3FNUZ, OPVET_FLOAT8_E5M2FNUZ, OPVET_FLOAT8_E8M0FNU, OPVET_FLOAT6_E2M3FN, OPVET_FLOAT6_E3M2FN,
  OPVET_FLOAT4_E2M1FN, OPVET_UNKNOWN_TYPE
} opvet_type;

typedef struct {
  const char *name; /* NULL for an omitted input */
  opvet_type type;
  int rank;
  const int64_t *shape;
  const int64_t *strides; /* in elements; an output is row-major without the option strided_outputs */
  int64_t size;           /* in elements */
  int constant;           /* whether it is a weight, known beforehand */
  void *data;             /* aligned to its type and maybe no more; NULL for a result between two steps */
} opvet_tensor;

/* One value is a list of one, and each value can be read in all three ways. */
typedef struct {
  const char *name;
  int count;
  const int64_t *ints;
  const double *floats;
  const char *const *strings;
} opvet_attribute;

typedef struct opvet_case {
  const char *id, *op; /* operators, inputs and attributes are ONNX's */
  int opset;
  int attribute_count, input_count, output_count, step_count;
  const opvet_attribute *attributes;
  const opvet_tensor *inputs, *outputs;
  const struct opvet_case *steps; /* of a fused kernel, in order; they share tensors by name */
  const char *precision;          /* set it to declare a reduced one, such as "tf32" */
  const char *reason;             /* set by opvet_decline and opvet_error */
} opvet_case;

typedef enum { OPVET_DONE = 1, OPVET_DECLINED, OPVET_ERROR } opvet_status;
typedef opvet_status (*opvet_kernel)(opvet_case *);

/* There is no kernel for this case. `reason` must outlive the call. */
static inline opvet_status opvet_decline(opvet_case *c, const char *reason) { c->reason = reason; return OPVET_DECLINED; }
/* There is one, and it reported a failure. */
static inline opvet_status opvet_error(opvet_case *c, const char *reason) { c->reason = reason; return OPVET_ERROR; }

static inline int opvet_is(const opvet_case *c, const char *op) { return !strcmp(c->op, op); }

/* NULL if it is omitted. */
static inline const opvet_tensor *opvet_input(const opvet_case *c, int position) {
  return position < c->input_count && c->inputs[position].name ? &c->inputs[position] : NULL;
}

/* NULL if the case has none of that name. ONNX's fixed defaults are filled in. */
static inline const opvet_attribute *opvet_find(const opvet_case *c, const char *name) {
  for (int i = 0; i < c->attribute_count; i++)
    if (!strcmp(c->attributes[i].name, name)) return &c->attributes[i];
  return NULL;
}

static inline int64_t opvet_int_at(const opvet_case *c, const char *name, int index, int64_t otherwise) {
  const opvet_attribute *found = opvet_find(c, name);
  return found && index < found->count ? found->ints[index] : otherwise;
}

static inline int64_t opvet_int(const opvet_case *c, const char *name, int64_t otherwise) {
  return opvet_int_at(c, name, 0, otherwise);
}

static inline float opvet_float(const opvet_case *c, const char *name, float otherwise) {
  const opvet_attribute *found = opvet_find(c, name);
  return found && found->count ? (float)found->floats[0] : otherwise;
}

static inline const char *opvet_string(const opvet_case *c, const char *name, const char *otherwise) {
  const opvet_attribute *found = opvet_find(c, name);
  return found && found->count ? found->strings[0] : otherwise;
}

/* Whether every input and output has this type. */
static inline int opvet_all(const opvet_case *c, opvet_type type) {
  for (int i = 0; i < c->input_count; i++)
    if (c->inputs[i].name && c->inputs[i].type != type) return 0;
  for (int i = 0; i < c->output_count; i++)
    if (c->outputs[i].type != type) return 0;
  return 1;
}

/* Whether every input is row-major, with no gaps. */
static inline int opvet_row_major(const opvet_case *c) {
  for (int i = 0; i < c->input_count; i++) {
    const opvet_tensor *x = &c->inputs[i];
    int64_t dense = 1;
    for (int axis = x->rank - 1; axis >= 0; dense *= x->shape[axis--])
      if (x->shape[axis] > 1 && x->strides[axis] != dense) return 0;
  }
  return 1;
}

/* ---- Reading a case. opvet writes it as JSON with no spaces; keys that are not known here are passed over. ---- */

typedef struct {
  const char *at;
  unsigned char *next, *end; /* what is left of the caller's buffer */
  unsigned char *memory;     /* a program's tensors lie at offsets in this */
  void *const *table;        /* a library's offsets are indices into this */
  int is_full;
} opvet_reader_;

static inline void *opvet_take_(opvet_reader_ *r, size_t size, size_t alignment) {
  const size_t gap = (size_t)(0 - (uintptr_t)r->next) % alignment, left = (size_t)(r->end - r->next);
  if (r->is_full || gap > left || size > left - gap) { r->is_full = 1; return NULL; }
  r->next += gap + size;
  return memset(r->next - size, 0, size);
}

static inline const char *opvet_after_value_(const char *at) {
  int depth = 0, in_string = 0;
  for (; *at; at++) {
    if (in_string && *at == '\\' && at[1]) at++;
    else if (*at == '"') in_string = !in_string;
    else if (in_string) continue;
    else if (!depth && strchr(",:]}", *at)) break;
    else depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
  }
  return at;
}

/* Steps into a list or an object, or on to its next item. At the end it steps out, and returns 0. */
static inline int opvet_next_(opvet_reader_ *r) {
  if (r->is_full || !*r->at) return 0;
  const char mark = *r->at++;
  if (mark == ']' || mark == '}') return 0;
  if (mark != ',' && (*r->at == ']' || *r->at == '}')) { r->at++; return 0; }
  return 1;
}

/* Passes over a value, or a key with its value. */
static inline void opvet_skip_(opvet_reader_ *r) {
  r->at = opvet_after_value_(r->at);
  if (*r->at == ':') r->at = opvet_after_value_(r->at + 1);
}

static inline void *opvet_items_(opvet_reader_ *r, size_t item_size, int *count) {
  opvet_reader_ ahead = *r;
  for (*count = 0; opvet_next_(&ahead); ++*count) opvet_skip_(&ahead);
  return opvet_take_(r, (size_t)*count * item_size, 8);
}

static inline int opvet_key_(opvet_reader_ *r, const char *key) {
  const size_t length = strlen(key);
  if (strncmp(r->at + 1, key, length) || strncmp(r->at + 1 + length, "\":", 2)) return 0;
  r->at += length + 3;
  return 1;
}

/* A string's content, or a number as it is written. */
static inline const char *opvet_text_(opvet_reader_ *r) {
  const char *end = opvet_after_value_(r->at), *from = r->at;
  const int quotes = *from == '"';
  char *text = (char *)opvet_take_(r, (size_t)(end - from) + 1, 1), *to = text;
  r->at = end;
  if (!text) return "";
  for (from += quotes; from < end - quotes; from++) *to++ = *(from += *from == '\\'); /* only \" and \\ occur */
  return text;
}

static inline int64_t opvet_whole_(const char *text) {
  return *text == '-' ? (int64_t)strtoll(text, NULL, 10) : (int64_t)strtoull(text, NULL, 10);
}

static inline int64_t opvet_integer_(opvet_reader_ *r) {
  const char *digits = r->at;
  return opvet_skip_(r), opvet_whole_(digits);
}

static inline const int64_t *opvet_integers_(opvet_reader_ *r, int *count) {
  int64_t *values = (int64_t *)opvet_items_(r, sizeof *values, count);
  for (int i = 0; opvet_next_(r); i++) values[i] = opvet_integer_(r);
  return values;
}

static inline void opvet_values_(opvet_reader_ *r, opvet_attribute *a) {
  if (*r->at == '{') { /* a tensor, whose values come flat */
    while (opvet_next_(r))
      if (opvet_key_(r, "values")) opvet_values_(r, a); else opvet_skip_(r);
    return;
  }
  const int is_list = *r->at == '[';
  a->count = 1;
  int64_t *ints = (int64_t *)(is_list ? opvet_items_(r, sizeof *ints, &a->count) : opvet_take_(r, sizeof *ints, 8));
  double *floats = (double *)opvet_take_(r, (size_t)a->count * sizeof *floats, 8);
  const char **strings = (const char **)opvet_take_(r, (size_t)a->count * sizeof *strings, 8);
  for (int i = 0; is_list ? opvet_next_(r) : !i && !r->is_full; i++) {
    strings[i] = opvet_text_(r);
    ints[i] = opvet_whole_(strings[i]);
    floats[i] = strtod(strings[i], NULL);
  }
  a->ints = ints, a->floats = floats, a->strings = strings;
}

static inline opvet_type opvet_type_(const char *name) {
  static const char *const names[] = {"float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2",
    "int4", "int8", "int16", "int32", "int64", "uint4", "uint8", "uint16", "uint32", "uint64", "bool",
    "int2", "uint2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn",
    "float4_e2m1fn"};
  int type = 0;
  while (type < OPVET_UNKNOWN_TYPE && strcmp(name, names[type])) type++;
  return (opvet_type)type;
}

static inline const opvet_tensor *opvet_tensors_(opvet_reader_ *r, int *count) {
  opvet_tensor *tensors = (opvet_tensor *)opvet_items_(r, sizeof *tensors, count);
  for (int i = 0; opvet_next_(r); i++) {
    opvet_tensor *x = &tensors[i];
    if (*r->at != '{') { opvet_skip_(r); continue; }
    while (opvet_next_(r)) {
      if (opvet_key_(r, "name")) x->name = opvet_text_(r);
      else if (opvet_key_(r, "dtype")) x->type = opvet_type_(opvet_text_(r));
      else if (opvet_key_(r, "shape")) x->shape = opvet_integers_(r, &x->rank);
      else if (opvet_key_(r, "strides")) x->strides = opvet_integers_(r, &x->rank);
      else if (opvet_key_(r, "size")) x->size = opvet_integer_(r);
      else if (opvet_key_(r, "constant")) x->constant = *opvet_text_(r) == 't';
      else if (opvet_key_(r, "offset")) x->data = r->table ? r->table[opvet_integer_(r)] : r->memory + opvet_integer_(r);
      else opvet_skip_(r);
    }
  }
  return tensors;
}

static inline void opvet_case_(opvet_reader_ *r, opvet_case *c) {
  c->id = c->op = "";
  while (opvet_next_(r)) {
    if (opvet_key_(r, "id")) c->id = opvet_text_(r);
    else if (opvet_key_(r, "op")) c->op = opvet_text_(r);
    else if (opvet_key_(r, "opset")) c->opset = (int)opvet_integer_(r);
    else if (opvet_key_(r, "inputs")) c->inputs = opvet_tensors_(r, &c->input_count);
    else if (opvet_key_(r, "outputs")) c->outputs = opvet_tensors_(r, &c->output_count);
    else if (opvet_key_(r, "attrs")) {
      opvet_attribute *all = (opvet_attribute *)opvet_items_(r, sizeof *all, &c->attribute_count);
      for (int i = 0; opvet_next_(r); i++) {
        all[i].name = opvet_text_(r);
        r->at += *r->at == ':';
        opvet_values_(r, &all[i]);
      }
      c->attributes = all;
    } else if (opvet_key_(r, "steps")) {
      opvet_case *steps = (opvet_case *)opvet_items_(r, sizeof *steps, &c->step_count);
      for (int i = 0; opvet_next_(r); i++) opvet_case_(r, &steps[i]);
      c->steps = steps;
    } else opvet_skip_(r);
  }
}

/* `said` becomes the precision or the reason. */
static inline opvet_status opvet_answer_(opvet_reader_ *r, opvet_kernel kernel, const char **said) {
  opvet_case c;
  memset(&c, 0, sizeof c);
  opvet_case_(r, &c);
  opvet_status status = r->is_full ? opvet_decline(&c, "the case does not fit the program's buffer") : kernel(&c);
  if (status != OPVET_DONE && status != OPVET_DECLINED && status != OPVET_ERROR)
    status = opvet_error(&c, "the function must return OPVET_DONE, opvet_decline(...) or opvet_error(...)");
  if (!(*said = status == OPVET_DONE ? c.precision : c.reason)) *said = "";
  return status;
}

/* ---- As a program ---- */

/* Answers the requests in `in` until it ends, and then returns 0. A case too large for `buffer` is declined. */
static inline int opvet_serve(opvet_kernel kernel, FILE *in, FILE *out, void *buffer, size_t buffer_size) {
  const uint16_t one = 1;
  char line[64];
  if (!*(const char *)&one) return fputs("opvet.h needs a little-endian processor\n", stderr), 1;
  fprintf(out, "opvet %d\n", OPVET_INTERFACE);
  while (!fflush(out) && fgets(line, sizeof line, in)) {
    char *tag = line + 5, *digits = strncmp(line, "case ", 5) ? NULL : strchr(tag, ' ');
    if (!digits) return fputs("opvet.h: this is not a request\n", stderr), 1;
    *digits++ = 0;
    const uint64_t size = strtoull(digits, NULL, 10);

    /* The tensors come last, so that an overrun does not reach their descriptions. */
    opvet_reader_ r = {(const char *)buffer, (unsigned char *)buffer, (unsigned char *)buffer + buffer_size, NULL, NULL, 0};
    int byte;
    while ((byte = getc(in)) != EOF && byte != '\n')
      if (r.next < r.end) *r.next++ = (unsigned char)byte;
    opvet_take_(&r, 1, 1);
    r.is_full |= size + 64 > (uint64_t)(r.end - r.next);
    uint64_t count = 0;
    if (r.is_full) {
      while (count < size && getc(in) != EOF) count++;
    } else {
      r.end -= size;
      r.memory = r.end -= (uintptr_t)r.end % 64;
      count = fread(r.memory, 1, (size_t)size, in);
    }
    if (byte == EOF || count < size) return fputs("opvet.h: the request is cut short\n", stderr), 1;

    const char *said;
    const opvet_status status = opvet_answer_(&r, kernel, &said);
    fprintf(out, "%s %s ", status == OPVET_DONE ? "ok" : status == OPVET_DECLINED ? "unsupported" : "error", tag);
    for (int i = 0; said[i] && i < 1000; i++) putc(said[i] == '\n' ? ' ' : said[i], out);
    putc('\n', out);
    if (status == OPVET_DONE) {
      fwrite(r.memory, 1, (size_t)size, out);
      fprintf(out, "end %s\n", tag);
    }
  }
  return ferror(in) || ferror(out);
}

/* Answers `first`.in and the files after it, in a folder from `opvet export`. */
static inline int opvet_serve_folder(opvet_kernel kernel, const char *folder, long first, void *buffer, size_t size) {
  char name[512];
  if (strlen(folder) > sizeof name - 32) return fputs("the folder's name is too long\n", stderr), 1;
  /* Old answers go first, so that a crash leaves none to be taken for this program's. */
  for (int is_answering = 0; is_answering < 2; is_answering++) {
    for (long number = first;; number++) {
      snprintf(name, sizeof name, "%s/%ld.in", folder, number);
      FILE *in = fopen(name, "rb");
      if (!in && number == first) return perror(name), 1;
      if (!in) break;
      snprintf(name, sizeof name, "%s/%ld.out", folder, number);
      remove(name);
      int has_failed = 0;
      if (is_answering) {
        FILE *out = fopen(name, "wb");
        has_failed = !out || opvet_serve(kernel, in, out, buffer, size);
        has_failed |= out && fclose(out);
      }
      fclose(in);
      if (has_failed) return fprintf(stderr, "could not write %s\n", name), 1;
    }
  }
  return 0;
}

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#define OPVET_VISIBLE_ __declspec(dllexport)
#define OPVET_BINARY_(stream) _setmode(_fileno(stream), _O_BINARY)
#else
#define OPVET_VISIBLE_ __attribute__((visibility("default")))
#define OPVET_BINARY_(stream) (void)0
#endif
#ifdef __cplusplus
#define OPVET_EXPORT_ extern "C" OPVET_VISIBLE_
#else
#define OPVET_EXPORT_ OPVET_VISIBLE_
#endif

static inline int opvet_main(opvet_kernel kernel, int argc, char **argv, void *buffer, size_t size) {
  if (argc > 1) return opvet_serve_folder(kernel, argv[1], argc > 2 ? atol(argv[2]) : 1, buffer, size);
  OPVET_BINARY_(stdin);
  OPVET_BINARY_(stdout);
  return opvet_serve(kernel, stdin, stdout, buffer, size);
}

/* The program's buffer, in bytes. With an operating system, only the part that a case uses takes memory. */
#ifndef OPVET_BUFFER_SIZE
#define OPVET_BUFFER_SIZE (sizeof(void *) < 8 ? 1ul << 26 : 1ul << 30)
#endif

/* Defines a library's two entry points, and a program's `main`. */
#define OPVET_BACKEND(kernel) \
  OPVET_EXPORT_ int opvet_interface(void); \
  OPVET_EXPORT_ int opvet_call(const char *, void *const *, unsigned char *, size_t, const char **); \
  int opvet_interface(void) { return OPVET_INTERFACE; } \
  int opvet_call(const char *text, void *const *table, unsigned char *buffer, size_t size, const char **said) { \
    opvet_reader_ r = {text, buffer, buffer + size, NULL, table, 0}; \
    return (int)opvet_answer_(&r, kernel, said); \
  } \
  int main(int argc, char **argv) { \
    static unsigned char buffer[OPVET_BUFFER_SIZE]; \
    return opvet_main(kernel, argc, argv, buffer, sizeof buffer); \
  }

#endif
