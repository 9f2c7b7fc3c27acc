"""Runs the CUDA kernels on the CPU, behind a stand-in for CuPy. It shows results, and nothing about speed.

compiler.py     stands in for NVRTC: each inline PTX instruction becomes a call of its model
stand_in.py     the parts of CuPy, cuBLAS and NVML that membench calls
device_code.h   what a kernel sees: CUDA's built-ins, and the models
grid.cpp        threads, blocks and clusters, as fibres
ampere.cpp, hopper.cpp   the models, after NVIDIA's PTX ISA manual

Whatever is asynchronous spoils its target at once and completes as late as the manual allows, and each warp
runs as far ahead of the others as it can. So a missing wait or barrier gives a wrong result.

The card's clock is a tally: a nanosecond for each byte that a PTX load, store or copy moves, and for each
operation of a matrix instruction. So a rate of 1 shows that a launch does the work that it declares.
"""
