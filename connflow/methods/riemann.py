"""The affine-invariant geometry of positive definite matrices: their mean, and residuals from a reference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from connflow.labeled import Array
from connflow.methods.gaussian import inverse
from connflow.methods.threads import in_threads

#: Matrices are handled in batches of about this many numbers, which stay in the processor's cache.
_BATCH = 2**15
_MOST_PRODUCTS = 20


@dataclass(frozen=True, eq=False)
class Mean:
    matrix: Array
    residuals: Array
    error: float
    """An estimate of the Riemannian distance to the exact mean."""
    n_passes: int
    converged: bool


def _apply(function: Callable[[Array], Array], matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


def _inverse_root(matrix: Array) -> Array:
    return _apply(lambda values: values**-0.5, matrix)


def _symmetric(matrices: Array) -> Array:
    return (matrices + matrices.mT) / 2


class _Logarithms:
    """log(G^-1/2 C G^-1/2) of each matrix C, and how that changes when the reference G moves."""

    def __init__(self, matrices: Array, n_threads: int) -> None:
        step = max(_BATCH // matrices[0].size, 1)
        self._batches = [slice(start, start + step) for start in range(0, len(matrices), step)]
        self._matrices, self._n_threads = matrices, n_threads
        self.logs = np.empty_like(matrices)
        # Derivatives only ever multiply small steps, so float32 will do for them.
        self._vectors, self._halves = np.empty(matrices.shape, np.float32), np.empty(matrices.shape[:2], np.float32)

    def take(self, whitening: Array, *, roughly: bool = False) -> None:
        """`roughly` works in float32, which takes half the time and will do for a first step."""
        from scipy.linalg import lapack

        whitening = whitening.astype(np.float32) if roughly else whitening

        def work(batch: slice) -> None:
            whitened = whitening @ self._matrices[batch].astype(whitening.dtype, copy=False) @ whitening
            if roughly:  # numpy would go back to float64
                values, vectors, _ = map(np.array, zip(*(lapack.ssyevd(matrix.T) for matrix in whitened), strict=True))
                values = np.maximum(values, 1e-7 * values[:, -1:])
            else:
                values, vectors = np.linalg.eigh(whitened)
            values = np.log(values)
            # Shifted to be positive, the logarithm is some A A', which BLAS forms in half the time.
            half = vectors * np.sqrt(values - values[:, :1])[:, None]
            self.logs[batch] = half @ half.mT
            np.einsum("kii->ki", self.logs[batch])[:] += values[:, :1]
            self._vectors[batch], self._halves[batch] = vectors, values / 2

        in_threads(work, self._batches, self._n_threads)

    def _change(self, batch: slice, step: Array) -> Array:
        """V (h o V' step V) V', with h = d coth d for d half the difference of two log eigenvalues."""
        vectors, halves = self._vectors[batch], self._halves[batch]
        gaps = np.abs(halves[:, :, None] - halves[:, None]) + np.float32(1e-12)
        gaps /= np.tanh(gaps)
        gaps *= vectors.mT @ step @ vectors
        return vectors @ gaps @ vectors.mT

    def hessian_times(self, step: Array, weights: Array) -> Array:
        single, shares = step.astype(np.float32), weights.astype(np.float32)

        def work(batches: list[slice]) -> Array:
            total = np.zeros(step.size)
            for batch in batches:
                total += shares[batch] @ self._change(batch, single).reshape(-1, step.size)
            return total

        groups = [self._batches[start::8] for start in range(min(8, len(self._batches)))]
        return _symmetric(np.sum(in_threads(work, groups, self._n_threads), axis=0).reshape(step.shape))

    def move(self, step: Array, rotation: Array) -> None:
        """To first order, the logarithms at a reference that is `step` further: far cheaper than `take`."""
        single, turn = step.astype(np.float32), (2 * (rotation - np.eye(len(step)))).astype(np.float32)

        def work(batch: slice) -> None:
            self.logs[batch] += _symmetric(turn @ self.logs[batch].astype(np.float32) - self._change(batch, single))

        in_threads(work, self._batches, self._n_threads)


def residuals(matrices: Array, reference: Array, n_threads: int = 1) -> Array:
    """log(G^-1/2 C G^-1/2) for each C of runs x regions x regions, where G is the reference."""
    logarithms = _Logarithms(matrices, n_threads)
    logarithms.take(_inverse_root(reference))
    return logarithms.logs


def geometric_mean(matrices: Array, weights: Array, tolerance: float, most_passes: int, n_threads: int = 1) -> Mean:
    """The matrix from which the weighted residuals sum to zero, by Newton's method. The weights sum to 1."""
    mean, logarithms = _first_guess(matrices, weights), _Logarithms(matrices, n_threads)
    for n_passes in range(1, most_passes + 1):
        root = _apply(np.sqrt, mean)
        logarithms.take(np.linalg.inv(root), roughly=n_passes == 1)
        gradient = _symmetric(np.tensordot(weights, logarithms.logs, 1))
        step, unsolved = _newton_step(
            lambda direction: logarithms.hessian_times(direction, weights), gradient, tolerance
        )
        factor = root @ _apply(lambda values: np.exp(values / 2), step)
        mean = factor @ factor.T
        if (error := _second_order(step) + unsolved) <= tolerance and n_passes > 1:
            logarithms.move(step, _inverse_root(mean) @ factor)
            return Mean(mean, logarithms.logs, error, n_passes, True)
    return Mean(mean, residuals(matrices, mean, n_threads), error, n_passes, False)


def _first_guess(matrices: Array, weights: Array) -> Array:
    """Midway between the arithmetic and the harmonic mean, which is close enough to save a pass or two."""
    precision = sum(weight * inverse(matrix) for weight, matrix in zip(weights, matrices, strict=True))
    root = _apply(np.sqrt, np.tensordot(weights, matrices, 1))
    return _symmetric(root @ _inverse_root(root @ precision @ root) @ root)


def _second_order(step: Array) -> float:
    """The size of what a first-order step leaves out."""
    return float(np.linalg.norm(step @ step)) / 4


def _newton_step(product: Callable[[Array], Array], gradient: Array, tolerance: float) -> tuple[Array, float]:
    """Conjugate gradients, no more exactly than the step deserves; and about how much is left unsolved."""
    enough = max(tolerance / 2, min(_second_order(gradient) / 50, float(np.linalg.norm(gradient)) / 10))
    step, left, direction = np.zeros_like(gradient), gradient, gradient
    if (squares := np.vdot(left, left)) <= enough**2:
        return step, float(np.sqrt(squares))
    for _ in range(_MOST_PRODUCTS):
        image = product(direction)
        length = squares / np.vdot(direction, image)
        step, left = step + length * direction, left - length * image
        progress, squares = np.vdot(left, left) / squares, np.vdot(left, left)
        direction = left + progress * direction
        # The Hessian is nearly a multiple of the identity, so the next length is known without another product.
        if (unsolved := np.sqrt(squares * min(4 * progress, 1))) <= enough:
            break
    return step + length * direction, float(unsolved)
