"""Autodiff, batching and the memory passes as functions from a graph to a graph, so that text can test them:
`agog opt --passes support.transform_passes:vjp`."""

from agog.ir import Graph, ops
from agog.passes.autodiff.control_flow import emit_vjp
from agog.passes.autodiff.forward import emit_jvp
from agog.passes.autodiff.reverse import Differentiation
from agog.passes.batching import emit_batched
from agog.passes.memory.bufferize import bufferize
from agog.passes.memory.calling_convention import Boundary

BATCH = 5


def _floats(values):
    return [at for at, x in enumerate(values) if x.dtype.is_inexact]


def forward_graph(graph):
    """The forward half of reverse mode: it returns the outputs, and then what the backward half reads."""
    return Differentiation(graph, _floats(graph.inputs)).forward


def backward_graph(graph):
    """The backward half: from the saved values and the outputs' gradients, to the inputs' gradients."""
    wanted = _floats(graph.inputs)
    return Differentiation(graph, wanted).backward(_floats(graph.outputs), wanted).graph


def vjp(graph):
    """Both halves in one graph: from the inputs and the outputs' gradients, to the inputs' gradients."""
    with Graph(graph.name) as result:
        inputs = [result.add_input(x.type) for x in graph.inputs]
        given = {at: result.add_input(graph.outputs[at].type) for at in _floats(graph.outputs)}
        result.outputs = list(emit_vjp(graph, inputs, given, _floats(inputs)).values())
    return result


def jvp(graph):
    """From the inputs and the tangent of the first float among them, to the outputs and their tangents."""
    with Graph(graph.name) as result:
        inputs = [result.add_input(x.type) for x in graph.inputs]
        given = {at: result.add_input(inputs[at].type) for at in _floats(inputs)[:1]}
        outputs, tangents = emit_jvp(graph, inputs, given)
        result.outputs = [*outputs, *tangents.values()]
    return result


def vmap(graph):
    """The graph for a batch of its first input. The other inputs are shared."""
    first, *rest = (x.type for x in graph.inputs)
    with Graph(graph.name) as result:
        inputs = [result.add_input(type) for type in (ops.stacked(first, BATCH), *rest)]
        result.outputs = list(emit_batched(graph, inputs, BATCH))
    return result


def bufferized(graph):
    """Bufferized for row-major inputs, with no memory shared yet."""
    return bufferize(graph, Boundary(tuple(x.type.layout for x in graph.inputs)))
