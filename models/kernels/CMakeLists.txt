cmake_minimum_required(VERSION 3.18)
project(promptmill_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# A compiler that fuses multiplies and adds by itself may do so in one tile shape and not in another.
add_compile_options(-O3 -ffp-contract=off -fno-math-errno)

find_package(Threads REQUIRED)
add_library(kernels STATIC dispatch.cpp experts.cpp program.cpp quantiser.cpp sampler.cpp thread_pool.cpp)
target_link_libraries(kernels PUBLIC Threads::Threads)

# isa/ is compiled once for each instruction set; dispatch.cpp picks one at run time.
function(add_instruction_set name)
  add_library(isa_${name} OBJECT isa/table.cpp)
  target_compile_definitions(isa_${name} PRIVATE ISA=${name} ISA_${name})
  target_compile_options(isa_${name} PRIVATE ${ARGN})
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:isa_${name}>)
  target_compile_definitions(kernels PRIVATE HAS_${name})
endfunction()

add_instruction_set(plain)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  set(avx512_flags -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c)
  add_instruction_set(avx512 ${avx512_flags})
  add_instruction_set(avx512_vnni ${avx512_flags} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon_dot -march=armv8.2-a+dotprod)
endif()

# A cross-compiled check includes this folder for the `kernels` library alone.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_kernels NOMINSIZE bindings.cpp)
  target_link_libraries(_kernels PRIVATE kernels)
  install(TARGETS _kernels LIBRARY DESTINATION promptmill/models)
endif()
