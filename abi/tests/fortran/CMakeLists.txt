cmake_minimum_required(VERSION 3.16)
project(modern C Fortran)
find_package(MPI 5.0 REQUIRED)
if(NOT (MPI_Fortran_HAVE_F77_HEADER AND MPI_Fortran_HAVE_F90_MODULE AND MPI_Fortran_HAVE_F08_MODULE))
    message(FATAL_ERROR "CMake misses one of Fortran's three interfaces")
endif()

add_executable(modern modern.F90 from_c.c)
target_link_libraries(modern MPI::MPI_Fortran MPI::MPI_C)
