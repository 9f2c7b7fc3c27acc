// oneDNN's matmul with packed weights, timed without membench. Threads come from OMP_NUM_THREADS.
//   onednn_alone M N K bf16|f32 warm|cold SAMPLES    prints the fastest call's GFLOP/s and the implementation
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <dnnl.hpp>
#include <random>
#include <string>

using dnnl::memory;

static memory on_huge_pages(const memory::desc &description, const dnnl::engine &engine) {
    const size_t page = 2 << 20, bytes = (description.get_size() / page + 1) * page;
    void *data = std::aligned_alloc(page, bytes);
    madvise(data, bytes, MADV_HUGEPAGE);
    return memory(description, engine, data);
}

static memory random_matrix(const memory::desc &description, dnnl::stream &stream) {
    static std::minstd_rand generator;
    memory plain({description.get_dims(), memory::data_type::f32, memory::format_tag::ab},
                 stream.get_engine());
    std::generate_n(static_cast<float *>(plain.get_data_handle()),
                    plain.get_desc().get_size() / sizeof(float),
                    [] { return std::uniform_real_distribution<float>(-1, 1)(generator); });
    memory packed = on_huge_pages(description, stream.get_engine());
    dnnl::reorder(plain, packed).execute(stream, plain, packed);
    stream.wait();
    return packed;
}

static void flush(const memory &matrix) {
    const char *first = static_cast<const char *>(matrix.get_data_handle());
    const char *end = first + matrix.get_desc().get_size();
#if defined(__x86_64__)
    for (const char *line = first; line < end; line += 64)
        asm volatile("clflushopt (%0)" : : "r"(line) : "memory");
    asm volatile("mfence" ::: "memory");
#else
    for (const char *line = first; line < end; line += 64)
        asm volatile("dc civac, %0" : : "r"(line) : "memory");
    asm volatile("dsb sy" ::: "memory");
#endif
}

int main(int count, char **words) {
    if (count != 7) return std::fprintf(stderr, "usage: %s M N K bf16|f32 warm|cold SAMPLES\n", words[0]), 2;
    const memory::dim m = std::stol(words[1]), n = std::stol(words[2]), k = std::stol(words[3]);
    const auto type = words[4] == std::string("f32") ? memory::data_type::f32 : memory::data_type::bf16;
    const bool cold = words[5] == std::string("cold");
    std::vector<double> rates(std::stoul(words[6]));

    dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::stream stream(engine);
    dnnl::matmul::primitive_desc plan(engine, {{m, k}, type, memory::format_tag::ab},
                                      {{k, n}, type, memory::format_tag::any},
                                      {{m, n}, memory::data_type::f32, memory::format_tag::ab});
    dnnl::matmul matmul(plan);
    const std::unordered_map<int, memory> operands{
        {DNNL_ARG_SRC, random_matrix(plan.src_desc(), stream)},
        {DNNL_ARG_WEIGHTS, random_matrix(plan.weights_desc(), stream)},
        {DNNL_ARG_DST, on_huge_pages(plan.dst_desc(), engine)}};
    for (double &rate : rates) {
        if (cold)
            for (const auto &operand : operands) flush(operand.second);
        const auto start = std::chrono::steady_clock::now();
        matmul.execute(stream, operands);
        stream.wait();
        rate = 2.0 * m * n * k /
               std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
    }
    std::printf("%.3f %s\n", *std::max_element(rates.begin(), rates.end()), plan.impl_info_str());
}
