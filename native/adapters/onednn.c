/* One thread's bf16 matmul in oneDNN, as a kernel. */
#include <dnnl.h>
#include <locale.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "membench.h"

/* suite/gemm/common/libraries.py admits only OpenMP and sequential builds. */
#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
/* Weak, so that they come from whichever OpenMP library oneDNN brought. */
extern void omp_set_num_threads(int) __attribute__((weak));
extern int omp_get_max_threads(void) __attribute__((weak));
#else
static void omp_set_num_threads(int threads) { (void)threads; }
static int omp_get_max_threads(void) { return 1; }
#endif

enum { A, B, C, SCRATCH, UNPACKED_B, MEMORIES, HUGE_PAGE = 2 << 20 };

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_memory_desc_t asked[3], unpacked;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description, reorder_description;
    dnnl_primitive_t primitive, reorder;
    dnnl_memory_t memory[MEMORIES];
    void *scratch;
} matmul;

typedef struct {
    int64_t m, n, k, c_stride, b_bytes, runs_once;
    void *a, *b, *c, *unpacked_b;
} operands;

#define TRY(call) \
    for (dnnl_status_t status = (call); status != dnnl_success;) return status

/* Returns how many threads the caller had. See suite/gemm/common/onednn.py: in a namespace it is 1 already, so
 * OpenMP sets no pthread key, and the C library has not seen this thread, which lacks its locale tables. */
static int keep_to_this_thread(void) {
    const int threads = omp_get_max_threads();
    if (threads != 1) omp_set_num_threads(1);
    uselocale(uselocale((locale_t)0));
    return threads;
}

static dnnl_status_t describe(matmul *it, const operands *of) {
    const dnnl_dims_t a = {of->m, of->k}, b = {of->k, of->n}, c = {of->m, of->n},
                      c_strides = {of->c_stride, 1};
    TRY(dnnl_engine_create(&it->engine, dnnl_cpu, 0));
    TRY(dnnl_stream_create(&it->stream, it->engine, dnnl_stream_default_flags));
    TRY(dnnl_memory_desc_create_with_tag(&it->asked[A], 2, a, dnnl_bf16, dnnl_ab));
    TRY(dnnl_memory_desc_create_with_tag(&it->asked[B], 2, b, dnnl_bf16, dnnl_format_tag_any));
    TRY(dnnl_memory_desc_create_with_strides(&it->asked[C], 2, c, dnnl_f32, c_strides));
    TRY(dnnl_memory_desc_create_with_tag(&it->unpacked, 2, b, dnnl_bf16, dnnl_ab));
    /* The library's own scratchpad belongs to the thread that creates the primitive. */
    TRY(dnnl_primitive_attr_create(&it->attributes));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(it->attributes, dnnl_scratchpad_mode_user));
    return dnnl_matmul_primitive_desc_create(&it->description, it->engine, it->asked[A], it->asked[B], NULL,
                                             it->asked[C], it->attributes);
}

static dnnl_status_t multiply(const matmul *it) {
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, it->memory[A]},
                                         {DNNL_ARG_WEIGHTS, it->memory[B]},
                                         {DNNL_ARG_DST, it->memory[C]},
                                         {DNNL_ARG_SCRATCHPAD, it->memory[SCRATCH]}};
    TRY(dnnl_primitive_execute(it->primitive, it->stream, 4, arguments));
    return dnnl_stream_wait(it->stream);
}

static dnnl_status_t build(matmul *it, const operands *of) {
    TRY(describe(it, of));
    const_dnnl_memory_desc_t packed = dnnl_primitive_desc_query_md(it->description, dnnl_query_weights_md, 0);
    const_dnnl_memory_desc_t scratch =
        dnnl_primitive_desc_query_md(it->description, dnnl_query_scratchpad_md, 0);
    const size_t scratch_bytes = (dnnl_memory_desc_get_size(scratch) / HUGE_PAGE + 1) * HUGE_PAGE;
    if (dnnl_memory_desc_get_size(packed) > (size_t)of->b_bytes) return dnnl_out_of_memory;
    if (posix_memalign(&it->scratch, HUGE_PAGE, scratch_bytes)) return dnnl_out_of_memory;
    madvise(it->scratch, scratch_bytes, MADV_HUGEPAGE);

    TRY(dnnl_primitive_create(&it->primitive, it->description));
    TRY(dnnl_memory_create(&it->memory[A], it->asked[A], it->engine, of->a));
    TRY(dnnl_memory_create(&it->memory[B], packed, it->engine, of->b));
    TRY(dnnl_memory_create(&it->memory[C], it->asked[C], it->engine, of->c));
    TRY(dnnl_memory_create(&it->memory[SCRATCH], scratch, it->engine, it->scratch));
    TRY(dnnl_memory_create(&it->memory[UNPACKED_B], it->unpacked, it->engine, of->unpacked_b));

    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, it->memory[UNPACKED_B]},
                                         {DNNL_ARG_TO, it->memory[B]}};
    TRY(dnnl_reorder_primitive_desc_create(&it->reorder_description, it->unpacked, it->engine, packed,
                                           it->engine, NULL));
    TRY(dnnl_primitive_create(&it->reorder, it->reorder_description));
    TRY(dnnl_primitive_execute(it->reorder, it->stream, 2, arguments));
    TRY(dnnl_stream_wait(it->stream));
    return of->runs_once ? multiply(it) : dnnl_success;
}

/* Makes the primitive and packs B. Returns a dnnl_status_t; `*made` must be destroyed in any case. */
MB_EXPORT int onednn_create(matmul **made, const operands *of) {
    if (!(*made = calloc(1, sizeof **made))) return dnnl_out_of_memory;
    /* A primitive is planned for as many threads as its creator has. */
    const int threads = keep_to_this_thread();
    const dnnl_status_t status = build(*made, of);
    if (threads != 1) omp_set_num_threads(threads);
    return status;
}

MB_EXPORT const char *onednn_implementation(const matmul *it) {
    const char *name = "";
    dnnl_primitive_desc_query(it->description, dnnl_query_impl_info_str, 0, &name);
    return name;
}

/* p: the matmul. Returns a dnnl_status_t. */
MB_KERNEL(onednn_multiply) {
    keep_to_this_thread();
    return multiply(args->p[0]);
}

MB_EXPORT void onednn_destroy(matmul *it) {
    if (!it) return;
    for (int i = 0; i < MEMORIES; i++) dnnl_memory_destroy(it->memory[i]);
    for (int i = A; i <= C; i++) dnnl_memory_desc_destroy(it->asked[i]);
    dnnl_memory_desc_destroy(it->unpacked);
    dnnl_primitive_destroy(it->primitive);
    dnnl_primitive_destroy(it->reorder);
    dnnl_primitive_desc_destroy(it->description);
    dnnl_primitive_desc_destroy(it->reorder_description);
    dnnl_primitive_attr_destroy(it->attributes);
    if (it->stream) dnnl_stream_destroy(it->stream);
    if (it->engine) dnnl_engine_destroy(it->engine);
    free(it->scratch);
    free(it);
}
