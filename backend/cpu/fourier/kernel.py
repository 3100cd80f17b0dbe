"""Emits the kernel: for each group of lines a copy in, the passes, the twiddles, and a copy out."""

from __future__ import annotations

from dataclasses import dataclass

from agog.backend.builder import Builder, Operand, Pointer, Routine, Value
from agog.backend.cpu.fourier.butterflies import run_passes
from agog.backend.cpu.fourier.lines import Lines, Vectors, load, store
from agog.backend.cpu.fourier.tables import GROUP, Header, Tables
from agog.backend.cpu.nests.tiles import Frame, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.complex_values import Complex
from agog.ir.dtypes import f64, i32, i64


def fft(name: str, code: CustomKernelCode) -> Routine:
    """Its accesses are the source, the result, and one that counts along the axis of the twiddles."""

    def body(k: Builder, frame: Frame) -> None:
        lanes = k.lanes(f64)
        header, tables = _read_params(frame)
        source, result = (
            Vectors(frame.scratch.to(f64), table, lanes, 2 * (header.points + 1))
            for table in (tables.places, tables.origins)
        )
        width, pitches = header.copied_lines.maximum(lanes), frame.column_strides
        spare = source.of_line(width).memory
        with frame.tiles() as tile, k.loop(0, tile.columns, width) as first:
            offsets = [x + first * pitch for x, pitch in zip(tile.offsets, pitches, strict=True)]
            count = (tile.columns - first).minimum(width)

            def lines(at: int, parts: Value, numbers: Value) -> Lines:
                start = frame.base(at).to(code.dtype) + offsets[at]
                return Lines(start, count, pitches[at], frame.row_strides[at], parts, numbers)

            load(k, lines(0, header.source_parts, header.source_numbers), source)
            with k.loop(0, count, lanes) as line:
                group = _Group(k, header, tables, source.of_line(line), result.of_line(line), spare)
                group.transform(offsets[2] + line * pitches[2])
            store(k, lines(1, header.result_parts, header.result_numbers), result, tables.scale[0])

    return kernel(name, 3, 0, body)


def _read_params(frame: Frame) -> tuple[Header[Value], Tables[Pointer]]:
    """The tables have no fixed length, so this also tells the frame where its outer axes begin."""
    starts, count = frame.extras + len(Header._fields), len(Tables._fields)
    *tables, frame.outer_axes = (starts + (count + 1) + starts[at] for at in range(count + 1))
    types = Tables(f64, i32, i32, i64, f64, f64, f64, f64, f64, i32, f64, f64)
    header = Header(*(frame.extras[at] for at in range(len(Header._fields))))
    return header, Tables(*(table.to(of) for table, of in zip(tables, types, strict=True)))


@dataclass
class _Group:
    """A vector's worth of lines in scratch memory. `spare` is the memory after that of all the groups."""

    k: Builder
    header: Header[Value]
    tables: Tables[Pointer]
    source: Vectors
    result: Vectors
    spare: Pointer

    def __post_init__(self) -> None:
        self.rows, self.lanes = self.source.memory, self.source.lanes
        self.zero = self.k.constant(f64, 0, self.lanes)

    def transform(self, line: Value) -> None:
        """`line` is the place of its first line along the axis of the twiddles."""
        k, header = self.k, self.header
        is_paired = header.points != header.size
        from_real, to_real = header.source_parts == 1, header.result_parts == 1
        with k.when(from_real & ~is_paired), k.loop(0, header.points) as row:
            self.rows.store((2 * row + 1) * self.lanes, self.zero)
        with k.when(to_real & is_paired):
            self._pair()
        with k.when(to_real & ~is_paired):
            self._mirror()
        with k.branch(header.padded == header.points) as (smooth, other):
            with smooth:
                self._passes(self.rows)
            with other:
                self._bluestein()
        with k.when(from_real & is_paired):
            self._unpair()
        with k.when(from_real):
            self.result.write(1, self.zero)  # A convolution would leave rounding errors there.
        with k.when(header.fine_bits != 0):
            self._twiddle(line)

    def _passes(self, rows: Pointer) -> None:
        run_passes(self.k, rows, self.header.padded, self.tables.passes, self.tables.roots)

    def _bluestein(self) -> None:
        """Transform by convolving with a chirp. The inverse in that is a forward transform of conjugates."""
        k, tables, lanes = self.k, self.tables, self.lanes
        points, padded = self.header.points, self.header.padded
        spectrum, convolved = self.spare, self.spare + padded * (2 * lanes)

        def product(rows: Pointer, factors: Pointer, at: Value) -> Complex:
            return Complex.load(rows, at, lanes) * Complex.load(factors, at)

        with k.loop(0, points) as at:
            product(self.rows, tables.chirp, at).store(spectrum, tables.order[at])
        with k.loop(points, padded) as at:
            Complex(self.zero, self.zero).store(spectrum, tables.order[at])
        self._passes(spectrum)
        with k.loop(0, padded) as at:
            product(spectrum, tables.response, at).conjugate().store(convolved, tables.order[at])
        self._passes(convolved)
        with k.loop(0, points) as at:
            (Complex.load(convolved, at, lanes).conjugate() * Complex.load(tables.chirp, at)).store(
                self.rows, at
            )

    def _twiddle(self, line: Value) -> None:
        tables, bits, width = self.tables, self.header.fine_bits, GROUP
        with self.k.loop(1, self.header.result_numbers >> 1) as at:
            exponent, across = at * line, tables.across + at * (2 * width)
            high = exponent >> bits
            first = Complex.load(tables.coarse, high) * Complex.load(tables.fine, exponent - (high << bits))
            others = Complex(across.load(0, self.lanes), across.load(width, self.lanes))
            (Complex.load(self.rows, at, self.lanes) * (others * first)).store(self.rows, at)

    def _mirror(self) -> None:
        """Complete the half spectrum of a real signal of odd size."""
        self.source.write(1, self.zero)
        with self.k.loop(1, (self.header.size + 1) >> 1) as at:
            _write(self.source, self.header.size - at, _read(self.source, at).conjugate())

    def _pair(self) -> None:
        """From the half spectrum of a real signal, make the spectrum of its pairs as complex numbers."""
        first, last = self.source.read(0), self.source.read(self.header.size)
        _write(self.source, 0, Complex(first + last, first - last))
        self._mix_opposites(self.source, is_inverse=True)

    def _unpair(self) -> None:
        """The inverse of `_pair`."""
        first = _read(self.result, 0)
        _write(self.result, 0, Complex(first.real + first.imag, self.zero))
        _write(self.result, self.header.points, Complex(first.real - first.imag, self.zero))
        self._mix_opposites(self.result, is_inverse=False)

    def _mix_opposites(self, vectors: Vectors, is_inverse: bool) -> None:
        """Opposite frequencies give the spectra of the even and the odd samples, which a butterfly joins."""
        points = self.header.points
        with self.k.loop(1, (points >> 1) + 1) as at:
            low, high = _read(vectors, at), _read(vectors, points - at).conjugate()
            factor = Complex.load(self.tables.mixing, at).times_minus_i()
            if is_inverse:
                factor = factor.conjugate()
            else:
                low, high = low.scaled(0.5), high.scaled(0.5)
            even, odd = low + high, (low - high) * factor
            _write(vectors, points - at, (even - odd).conjugate())
            _write(vectors, at, even + odd)


def _read(vectors: Vectors, point: Operand) -> Complex:
    return Complex(vectors.read(2 * point), vectors.read(2 * point + 1))


def _write(vectors: Vectors, point: Operand, z: Complex) -> None:
    vectors.write(2 * point, z.real)
    vectors.write(2 * point + 1, z.imag)
