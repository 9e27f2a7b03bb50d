"""Compiles a traced step for the CPU.

Inductor fuses its loops (`lowering`). Its own way to call them allocates each buffer and passes
each tensor through torch, which for a small network takes longer than the arithmetic. So its calls
are recorded once, each buffer gets a fixed place (`plan`), and the calls become straight C++
(`source`), which `toolchain` compiles and `program` loads.
"""
