/* Identity, with the fault after which the test is named; and Echo, which describes its case on stderr. */
#include <signal.h>

#include "opvet.h"

static void describe(const opvet_case *c) {
  fprintf(stderr, "%s/%d(", c->op, c->opset);
  for (int i = 0; i < c->input_count + c->output_count; i++) {
    const opvet_tensor *x = i < c->input_count ? opvet_input(c, i) : &c->outputs[i - c->input_count];
    if (!x) { fputs("none ", stderr); continue; }
    fprintf(stderr, "%s%s%s:%d", x->name, x->constant ? "!" : "", x->data ? "" : "?", (int)x->type);
    for (int axis = 0; axis < x->rank; axis++) fprintf(stderr, ",%dx%d", (int)x->shape[axis], (int)x->strides[axis]);
    fputs(" ", stderr);
  }
  for (const opvet_attribute *a = c->attributes; a < c->attributes + c->attribute_count; a++)
    for (int i = 0; i < a->count; i++)
      fprintf(stderr, "%s=%s|%lld|%g ", a->name, a->strings[i], (long long)a->ints[i], a->floats[i]);
  for (int i = 0; i < c->step_count; i++) describe(&c->steps[i]);
  fputs(")", stderr);
}

static opvet_status run(opvet_case *c) {
#define PLANTED(name) strstr(c->id, "/" name "[")
  static const int widths[] = {8, 4, 2, 2, 1, 1, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 1};
  if (!opvet_is(c, "Identity")) return describe(c), opvet_decline(c, "it only\ndescribes this");
  const opvet_tensor *in = opvet_input(c, 0), *out = c->outputs;
  const int64_t n = in->size, width = widths[in->type];
  volatile float *x = (float *)in->data, *y = (float *)out->data;
  if (PLANTED("declines")) return opvet_decline(c, "not today");
  if (PLANTED("reports_an_error")) return opvet_error(c, "status 7");
  if (PLANTED("returns_zero")) return (opvet_status)0;
  if (PLANTED("needs_alignment") && (uintptr_t)x % 64) return opvet_error(c, "misaligned");
  if (PLANTED("misaligned") && (uintptr_t)x % 16 != 4) return opvet_error(c, "aligned");
  if (PLANTED("adds_to_its_output")) {
    for (int64_t i = 0; i < n; i++) y[i] += x[i];
    return OPVET_DONE;
  }
  for (int64_t i = 0; i < (PLANTED("skips_the_tail") ? n - 5 : n); i++) {
    int64_t from = 0, rest = i;
    for (int axis = in->rank - 1; axis >= 0; rest /= in->shape[axis--]) from += rest % in->shape[axis] * in->strides[axis];
    memcpy((char *)out->data + i * width, (char *)in->data + from * width, (size_t)width);
  }
  if (PLANTED("past_the_end")) y[n] = y[n + 1] = 0;
  if (PLANTED("before_the_start")) y[-3] = 0;
  if (PLANTED("beside_the_input")) x[n] = 0;
  if (PLANTED("changes_its_input")) x[7] = 99;
  if (PLANTED("uses_what_is_past_the_end")) y[n - 1] += 0 * x[n];
  if (PLANTED("reads_past_the_end")) (void)x[n];
  if (PLANTED("reads_before_the_start")) (void)x[-1];
  if (PLANTED("writes_far_past_the_end")) y[n + 100000] = 0;
  if (PLANTED("masks_for_true")) *(unsigned char *)out->data = 255;
  if (PLANTED("rounds") || PLANTED("rounds_and_says_so"))
    for (int64_t i = 0; i < n; i++) ((uint32_t *)out->data)[i] = (((uint32_t *)in->data)[i] + 0x8000) & 0xffff0000;
  if (PLANTED("rounds_and_says_so")) c->precision = "bfloat16";
  if (PLANTED("never_stops_writing")) for (int64_t i = 0;; i++) y[i] = 0;
  if (PLANTED("prints")) puts("hello");
  if (PLANTED("crashes")) fputs("last words\n", stderr), y = NULL, *y = 0;
  if (PLANTED("signals_itself")) raise(SIGSEGV);
  if (PLANTED("exits")) exit(0);
  if (PLANTED("hangs")) for (fputs("waiting\n", stderr);;) (void)*x;
  return OPVET_DONE;
}

OPVET_BACKEND(run)
