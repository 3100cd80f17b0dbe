"""The CPU's kernel for `kernel.fft`. There is one for each precision, and it takes any size.

A *line* is a slice along the transformed axis. Each lane of a vector has a line of its own, so the arithmetic
needs no shuffles. The kernel copies a group of lines to the thread's scratch memory, transforms them there in
place, and copies them to the result. In that memory each point has a *row*: a vector of real parts and then
one of imaginary parts. They are float64 in either precision, so a float32 step rounds only once.
"""
