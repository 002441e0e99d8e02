# The compiled module, for the aarch64 Python that scripts/install-arm-python has put in ARM_PYTHON.
cmake_minimum_required(VERSION 3.18)
project(arm_module LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(nanobind ${ARM_PYTHON}/usr/lib/python3/dist-packages/nanobind)

add_subdirectory(../../../models/kernels kernels)
add_library(_kernels MODULE ../../../models/kernels/bindings.cpp ${nanobind}/src/nb_combined.cpp)
set_target_properties(_kernels PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
target_include_directories(_kernels PRIVATE ${nanobind}/include ${nanobind}/ext/robin_map/include ${ARM_PYTHON}/usr/include/python)
target_compile_options(_kernels PRIVATE -ffp-contract=off -idirafter ${ARM_PYTHON}/usr/include)
target_link_libraries(_kernels PRIVATE kernels)
