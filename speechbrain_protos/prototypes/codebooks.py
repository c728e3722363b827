"""Codebooks: C unit vectors in k dimensions, far apart. Each draws on its own generator."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize
from tqdm import trange

from speechbrain_protos.errors import InputError

_MANY_CLASSES = 4_000  # pushing more apart is slow, and does little better than chirps
_NEARLY_ZERO = 1e-6  # so that a row with no positive entry still has a direction


def orthogonal(num_classes: int, dim: int, generator: Generator) -> Tensor:
    """Orthonormal rows, from the SVD of a Gaussian matrix."""
    _require("orthogonal", num_classes, dim, min_dim=num_classes)
    return torch.linalg.svd(_gaussian(num_classes, dim, generator), full_matrices=False).Vh


def jlt(num_classes: int, dim: int, generator: Generator) -> Tensor:
    """A Johnson-Lindenstrauss projection of an orthonormal basis of R^C.

    A Gaussian matrix is unchanged by rotation, so the projected basis is itself Gaussian.
    """
    return normalize(_gaussian(num_classes, dim, generator))


def simplex(num_classes: int, dim: int, generator: Generator) -> Tensor:
    """Every pair at cosine -1/(C - 1), the widest possible."""
    _require("simplex", num_classes, dim, min_dim=num_classes - 1)
    centred = torch.eye(num_classes, dtype=torch.float64) - 1 / num_classes
    # The centred corners span C - 1 dimensions, and any C - 1 of them are a basis.
    corners = torch.linalg.qr(centred[:, :-1]).Q
    return normalize(corners) @ orthogonal(num_classes - 1, dim, generator)


def spread(num_classes: int, dim: int, generator: Generator) -> Tensor:
    """Rows pushed apart until the largest pairwise cosine stops falling, or many chirps."""
    _require("spread", num_classes, dim, min_dim=2)
    if dim >= num_classes - 1:
        return simplex(num_classes, dim, generator)
    if dim == 2:
        angles = torch.arange(num_classes) * (2 * math.pi / num_classes)
        return torch.stack([angles.cos(), angles.sin()], dim=1)

    prime = _largest_prime(dim // 2)
    if _MANY_CLASSES <= num_classes <= 4 * prime**2:
        return _chirps(num_classes, prime) @ orthogonal(2 * prime, dim, generator)

    codes = jlt(num_classes, dim, generator).float()
    velocity = torch.zeros_like(codes)
    # A step costs C², and large codebooks settle in fewer of them.
    steps = min(2_000, max(60, 200_000_000 // num_classes**2))
    for step in trange(steps, desc="Spreading the prototypes", delay=3, leave=False):
        progress = step / steps
        push = _push_from_neighbours(codes, sharpness=10 * 30**progress)
        velocity = 0.9 * velocity + normalize(push - (push * codes).sum(1, keepdim=True) * codes)
        codes = normalize(codes + 0.05 * (1 - progress) ** 2 * velocity)
    return codes


def auto(num_classes: int, dim: int, generator: Generator) -> Tensor:
    """`orthogonal` where it fits, otherwise `spread`."""
    return (orthogonal if dim >= num_classes else spread)(num_classes, dim, generator)


def nonnegative(num_classes: int, dim: int, generator: Generator) -> Tensor:
    """The positive part of `auto`'s rows, which a ReLU can reach.

    Rows with no dimension in common would be further apart, but each unit would then be pulled to 0
    by most clips, and die.
    """
    return normalize(auto(num_classes, dim, generator).clamp(min=_NEARLY_ZERO))


CODEBOOKS: dict[str, Callable[[int, int, Generator], Tensor]] = {
    codebook.__name__: codebook
    for codebook in (auto, orthogonal, jlt, simplex, spread, nonnegative)
}


def more_prototypes(prototypes: Tensor, count: int) -> Tensor:
    """The codebook with `count` new rows: orthogonal to the rest, or as nearly as k allows."""
    length = prototypes.norm(dim=1).mean()
    dim = prototypes.shape[1]
    for _ in trange(count, desc="Placing new prototypes", delay=3, leave=False):
        seeded = torch.Generator().manual_seed(len(prototypes))
        tries = torch.randn(4_096, dim, generator=seeded)
        if len(prototypes) < dim:
            taken = torch.linalg.qr(prototypes.T).Q
            tries = tries - tries @ taken @ taken.T
        nearness = (normalize(tries) @ normalize(prototypes).T).amax(dim=1).clamp(min=1e-4)
        prototypes = torch.cat([prototypes, length * normalize(tries)[nearness.argmin()][None]])
    return prototypes


def _chirps(count: int, prime: int) -> Tensor:
    """[count, 2p] unit rows, no two of which have a cosine above 1/√p, for an odd prime p.

    They are the chirps exp(2πi (at² + bt) / p), which form mutually unbiased bases of C^p. Any rows
    past the first p² are those times i, −1 and −i.
    """
    number = torch.arange(count)[:, None]
    time = torch.arange(prime)
    rate = number // prime % prime
    frequency = number % prime
    quarter = number // prime**2
    turns = ((rate * time**2 + frequency * time) % prime).double() / prime + quarter / 4
    return torch.cat([(math.tau * turns).cos(), (math.tau * turns).sin()], dim=1) / prime**0.5


def _largest_prime(limit: int) -> int:
    numbers = range(limit, 1, -1)
    return next((n for n in numbers if all(n % k for k in range(2, math.isqrt(n) + 1))), 1)


def _push_from_neighbours(codes: Tensor, sharpness: float, block: int = 512) -> Tensor:
    """Minus the gradient of each row's soft maximum cosine, never holding all C² cosines."""
    pushes = []
    for first in range(0, len(codes), block):
        cosines = codes[first : first + block] @ codes.T
        cosines.diagonal(first).fill_(-2.0)
        # The floor keeps the weights out of the denormal range, which is many times slower.
        weights = cosines.sub_(cosines.amax(1, keepdim=True)).mul_(sharpness).clamp_(min=-30).exp_()
        pushes.append(-weights @ codes)
    return torch.cat(pushes)


def _gaussian(rows: int, columns: int, generator: Generator) -> Tensor:
    return torch.randn(rows, columns, generator=generator, dtype=torch.float64)


def _require(name: str, num_classes: int, dim: int, min_dim: int) -> None:
    if dim < min_dim:
        other = "" if name == "spread" else ", or use codebook 'spread'"
        raise InputError(
            f"The {name} codebook for {num_classes} classes needs dim >= {min_dim}, but dim is "
            f"{dim}. Raise the embedding size{other}."
        )
