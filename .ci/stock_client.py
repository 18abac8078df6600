"""Encodes a batch through stubs generated from proto/, and compares it with a reference OMP.

Usage: stock_client.py HOST:PORT CREDENTIALS_DIR, with the generated package on PYTHONPATH.
"""

import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
SparseCode = tuple[NDArray[np.uint16], Matrix]

# These modules are imported dynamically, because they lack type stubs or are generated at run time.
grpc = import_module("grpc")
messages = import_module("sparseveil.v1.sparseveil_pb2")
services = import_module("sparseveil.v1.sparseveil_pb2_grpc")

SPARSITY = 5
CHUNK_BYTES = 1 << 20


def serialize_chunks(rows: Matrix) -> Iterator[bytes]:
    rows_per_chunk = CHUNK_BYTES // rows[0].nbytes
    for start in range(0, len(rows), rows_per_chunk):
        yield rows[start : start + rows_per_chunk].astype("<f8").tobytes()


def generate_requests(atoms: Matrix, signals: Matrix) -> Iterator[Any]:
    start = messages.EncodeStart(
        precision=messages.PRECISION_F64,
        length=atoms.shape[1],
        atoms=len(atoms),
        rule=messages.Rule(sparsity=SPARSITY),
    )
    yield messages.EncodeRequest(start=start)
    yield from (messages.EncodeRequest(atoms=chunk) for chunk in serialize_chunks(atoms))
    yield from (messages.EncodeRequest(signals=chunk) for chunk in serialize_chunks(signals))


def request_codes(
    address: str, credentials: Path, atoms: Matrix, signals: Matrix
) -> Iterator[SparseCode]:
    token = (credentials / "token").read_text().strip()
    channel_credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials((credentials / "ca.pem").read_bytes()),
        grpc.access_token_call_credentials(token),
    )
    with grpc.secure_channel(address, channel_credentials) as channel:
        for response in services.CodingStub(channel).Encode(
            generate_requests(atoms, signals), timeout=60
        ):
            ends = np.cumsum(np.frombuffer(response.counts, "<u2"))[:-1]
            supports = np.split(np.frombuffer(response.supports, "<u2"), ends)
            coefficients = np.split(np.frombuffer(response.coefficients, "<f8"), ends)
            yield from zip(supports, coefficients, strict=True)


def compute_reference_omp(atoms: Matrix, signal: Matrix) -> SparseCode:
    support: list[int] = []
    coefficients = np.zeros(0)
    for _ in range(SPARSITY):
        residual = signal - coefficients @ atoms[support]
        support.append(int(np.abs(atoms @ residual).argmax()))
        coefficients = np.linalg.pinv(atoms[support].T) @ signal
    return np.array(support, np.uint16), coefficients


def main(address: str, credentials: str) -> None:
    rng = np.random.default_rng(1)
    atoms = rng.standard_normal((256, 64))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    signals = rng.standard_normal((5000, 64))
    codes = request_codes(address, Path(credentials), atoms, signals)
    for signal, (support, coefficients) in zip(signals, codes, strict=True):
        expected = compute_reference_omp(atoms, signal)
        np.testing.assert_array_equal(support, expected[0])
        np.testing.assert_allclose(coefficients, expected[1], rtol=1e-9)
    print(f"{len(signals)} codes match the reference OMP")


if __name__ == "__main__":
    main(*sys.argv[1:])
