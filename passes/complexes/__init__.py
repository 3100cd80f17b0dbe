"""Lowers complex numbers to real ones, so that no target sees them.

It takes two passes. `splitting.py` turns complex arithmetic into real arithmetic on the parts. Once memory is
planned, `interleaving.py` makes each nest read and write those parts through strided views. Both load only
when a graph has complex numbers. Between them, `fourier.py` breaks Fourier transforms into steps.
"""

from __future__ import annotations

from agog.ir import Graph, ops


def _is_complex(graph: Graph) -> bool:
    return any(x.dtype.is_complex for op in ops.all_ops(graph) for x in (*op.operands, *op.results))


def split_complex(graph: Graph) -> Graph:
    """Replace complex arithmetic by real arithmetic on the real and imaginary parts.

    Afterwards complex values are only built, taken apart, moved, or passed to Fourier transforms and host
    fallbacks.

    Before:

        func (%0: tensor<4xc64>) {
          %1 = ag.negative %0 : tensor<4xc64>
          return %1
        }

    After:

        func (%0: tensor<4xc64>) {
          %1 = ag.real %0 : tensor<4xf32>
          %2 = ag.imag %0 : tensor<4xf32>
          %3 = ag.negative %1 : tensor<4xf32>
          %4 = ag.negative %2 : tensor<4xf32>
          %5 = ag.complex %3, %4 : tensor<4xc64>
          return %5
        }
    """
    if not _is_complex(graph):
        return graph
    from agog.passes.complexes.splitting import split

    return split(graph)


def lower_ffts(graph: Graph) -> Graph:
    """Break each Fourier transform into steps along one axis, whose sizes are short and have small factors.

    Before:

        func (%0: tensor<4x6xf32>) {
          %1 = ag.rfft %0 {axes = [0, 1], norm = "ortho"} : tensor<4x4xc64>
          return %1
        }

    After:

        func (%0: tensor<4x6xf32>) {
          %1 = kernel.fft %0 {axis = 1, size = 6, inverse = false, norm = "ortho"} : tensor<4x4xc64>
          %2 = kernel.fft %1 {axis = 0, size = 4, inverse = false, norm = "ortho"} : tensor<4x4xc64>
          return %2
        }
    """
    if not any(op.primitive in ops.FOURIER_TRANSFORMS for op in ops.all_ops(graph)):
        return graph
    from agog.passes.complexes.fourier import with_steps

    return with_steps(graph)


def interleave(graph: Graph) -> Graph:
    """Give each nest two real views in place of a complex buffer.

    Before:

        func (%0: buffer<4xc64>, %1: buffer<4xf32>) {
          buffer.launch %0, %1 {nest = {sizes = [4], inner = null, reads = [[0]], writes = [[0]]}}
            region (%2: tensor<c64>) {
              %3 = ag.imag %2 : tensor<f32>
              return %3
            }
          return
        }

    After:

        func (%0: buffer<4xc64>, %1: buffer<4xf32>) {
          %2 = buffer.view %0 : buffer<4xf32, strides=[2]>
          %3 = buffer.view %0 : buffer<4xf32, strides=[2], offset=1>
          buffer.launch %3, %1 {nest = {sizes = [4], inner = null, reads = [[0]], writes = [[0]]}}
            region (%4: tensor<f32>) {
              return %4
            }
          return
        }
    """
    if not _is_complex(graph):
        return graph
    from agog.passes.complexes.interleaving import with_real_nests

    return with_real_nests(graph)
