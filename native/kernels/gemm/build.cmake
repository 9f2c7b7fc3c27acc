include(CheckCSourceCompiles)

# Compiles back_end.c once for each of TYPES, unless the compiler or the assembler lacks INSTRUCTION.
function(mb_gemm_back_end isa)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "INSTRUCTION" "TYPES;FLAGS;SOURCES")
  if(arg_INSTRUCTION)
    list(JOIN arg_FLAGS " " CMAKE_REQUIRED_FLAGS)
    check_c_source_compiles("int main(void) { __asm__(\"${arg_INSTRUCTION}\"); }" MB_CAN_BUILD_${isa})
    if(NOT MB_CAN_BUILD_${isa})
      return()
    endif()
  endif()
  target_sources(membench PRIVATE ${arg_SOURCES})
  foreach(type ${arg_TYPES})
    string(TOUPPER ${type} upper)
    mb_instantiate(gemm_${type} ${isa} SOURCES ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/back_end.c
      FLAGS ${arg_FLAGS} -DGEMM_TYPE=${type} -DGEMM_${upper})
  endforeach()
endfunction()

target_sources(membench PRIVATE ${CMAKE_CURRENT_LIST_DIR}/blocks.c)
set(every_type bf16 fp16 fp32 int8)
mb_gemm_back_end(reference TYPES ${every_type})
if(MB_ARCH STREQUAL x86_64)
  set(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma)
  mb_gemm_back_end(avx2 TYPES ${every_type} FLAGS -mavx2 -mfma -mf16c)
  mb_gemm_back_end(avx512 TYPES ${every_type} FLAGS ${avx512})
  # GCC parks spare pointers in vector and mask registers, from which they return only after every
  # queued multiply: a stall of 5% on Zen 4.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    set(spill_to_stack -mtune-ctrl=^inter_unit_moves_to_vec,^inter_unit_moves_from_vec)
    foreach(mask RANGE 7)
      list(APPEND spill_to_stack -ffixed-k${mask})
    endforeach()
  endif()
  mb_gemm_back_end(avx512_bf16 TYPES bf16 bf16_wide int8
    FLAGS ${avx512} -mavx512bf16 -mavx512vnni ${spill_to_stack} INSTRUCTION "vdpbf16ps %zmm0, %zmm1, %zmm2")
  mb_gemm_back_end(amx TYPES bf16 int8 FLAGS ${avx512} -mamx-tile -mamx-bf16 -mamx-int8
    INSTRUCTION "tdpbf16ps %tmm0, %tmm1, %tmm2" SOURCES ${CMAKE_CURRENT_LIST_DIR}/amx_permission.c)
else()
  mb_gemm_back_end(neon TYPES ${every_type})
  mb_gemm_back_end(neon_bf16 TYPES bf16 int8 FLAGS -march=armv8.2-a+bf16+dotprod
    INSTRUCTION "bfdot v0.4s, v1.8h, v2.2h[0]")
endif()
