cmake_minimum_required(VERSION 3.18)
project(membench C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Kernels are measured code: the same optimisation whatever the build type.
set(CMAKE_C_FLAGS_RELEASE "")
set(MB_OPTIMIZE -O2 CACHE STRING "Lower it only to debug or sanitize: timings then mean nothing")
add_compile_options(${MB_OPTIMIZE} -Wall -Wextra -fno-strict-aliasing -falign-functions=64 -falign-loops=32)
add_compile_definitions(_GNU_SOURCE)
include_directories(native)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(MB_ARCH x86_64)
  # Skylake decodes a loop slowly when its jump crosses a 32-byte boundary.
  if(CMAKE_C_COMPILER_ID MATCHES "Clang")
    add_compile_options(-mbranches-within-32B-boundaries)
  else()
    include(CheckCCompilerFlag)
    check_c_compiler_flag(-Wa,-mbranches-within-32B-boundaries MB_CAN_ALIGN_JUMPS)
    if(MB_CAN_ALIGN_JUMPS)
      add_compile_options(-Wa,-mbranches-within-32B-boundaries)
    endif()
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(MB_ARCH aarch64)
else()
  message(FATAL_ERROR "membench builds on x86-64 and aarch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

file(GLOB portable_sources CONFIGURE_DEPENDS native/*.c native/arch/*.c native/kernels/*.c)
add_library(membench MODULE ${portable_sources})
find_package(Threads REQUIRED)
target_link_libraries(membench PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
add_executable(membench-host native/host/main.c)
target_link_libraries(membench-host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Compiles SOURCES once more for one instruction set. MB_ISA_KERNEL(name) becomes mb_name_<isa>.
function(mb_instantiate family isa)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;FLAGS")
  string(TOUPPER ${isa} upper)
  add_library(${family}_${isa} OBJECT ${arg_SOURCES})
  target_compile_options(${family}_${isa} PRIVATE ${arg_FLAGS})
  target_compile_definitions(${family}_${isa} PRIVATE MB_ISA=${isa} MB_ISA_${upper}=1)
  target_link_libraries(membench PRIVATE ${family}_${isa})
endfunction()

file(GLOB families CONFIGURE_DEPENDS native/kernels/*/build.cmake)
foreach(family ${families})
  include(${family})
endforeach()

# membench/native_library.py computes the same digest, to refuse a library older than its sources.
file(GLOB top_level CONFIGURE_DEPENDS native/*.[ch])
file(GLOB_RECURSE nested CONFIGURE_DEPENDS native/arch/*.[ch] native/kernels/*.[ch])
set(digests "")
foreach(source ${top_level} ${nested})
  file(SHA256 ${source} digest)
  list(APPEND digests ${digest})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
endforeach()
list(SORT digests)
string(SHA256 source_digest "${digests}")
set_source_files_properties(native/build_info.c PROPERTIES COMPILE_DEFINITIONS
  "MB_SOURCE_DIGEST=\"${source_digest}\";MB_COMPILER=\"${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}\"")

install(TARGETS membench LIBRARY DESTINATION membench COMPONENT library)
install(TARGETS membench-host RUNTIME DESTINATION membench COMPONENT library)
# Users' kernels, the library adapters and the GPU kernels are compiled at run time.
install(DIRECTORY native DESTINATION membench COMPONENT sources
  PATTERN kernels EXCLUDE PATTERN "*.cmake" EXCLUDE)
