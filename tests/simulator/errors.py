"""The three ways to go wrong: on loading a module, in a kernel, and in a call of the driver."""

import enum


class Rejected(Exception):
    """The text is not PTX that the simulator accepts."""


class Fault(Exception):
    """A kernel or a copy did something undefined. `thread` is the culprit's number in the launch."""

    def __init__(self, message, thread=None):
        super().__init__(message)
        self.thread = thread


class Result(enum.IntEnum):
    """By their names in cuda.h, less the prefix CUDA_ERROR_."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    DEINITIALIZED = 4
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_PTX = 218
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    UNKNOWN = 999


class Refusal(Exception):
    """A call of the driver fails. It is no problem if a correct program could meet it too."""

    def __init__(self, result, message, is_problem=True):
        super().__init__(message)
        self.result, self.is_problem = result, is_problem
