cmake_minimum_required(VERSION 3.16)
project(hello C CXX)
find_package(MPI 5.0 REQUIRED)

add_executable(by-cmake-c ${HELLO})
target_link_libraries(by-cmake-c MPI::MPI_C)

configure_file(${HELLO} hello.cpp COPYONLY)
add_executable(by-cmake-cxx hello.cpp)
target_link_libraries(by-cmake-cxx MPI::MPI_CXX)
