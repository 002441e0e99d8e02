cmake_minimum_required(VERSION 3.18)
project(kernel_check LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

add_subdirectory(../../../models/kernels kernels)
add_executable(check check.cpp)
target_include_directories(check PRIVATE ../../../models/kernels)
target_link_libraries(check PRIVATE kernels -static)
