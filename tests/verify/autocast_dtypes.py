"""Usage: autocast_dtypes.py KIND. Prints each expression's dtype under autocast.

KIND is `cuda` for fake CUDA tensors, `gpu` for real ones, `cpu` or `emulated`.
"""

import contextlib
import json
import sys

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

EXPRESSIONS = """
h @ h; f @ f; f @ h; F.linear(f, f); torch.einsum('ab,bc->ac', f, h); torch.addmm(f, f, h)
torch.bmm(f3, f3); F.conv1d(f3, f3.transpose(0, 1).transpose(1, 2)); F.prelu(f, row)
h.softmax(-1); h.log_softmax(-1); h.softmax(-1, dtype=h.dtype); h.pow(2); h ** h; 2 ** h
h.exp(); h.log(); h.log1p(); h.expm1(); h.rsqrt(); h.reciprocal(); h.sqrt(); h.tan(); h.tanh()
h.sum(); h.sum(0); h.sum(dtype=h.dtype); h.mean(); h.prod(); h.cumsum(0); h.var(); h.norm()
h.logsumexp(0); F.layer_norm(h, (4,)); F.group_norm(h, 2); F.normalize(h); F.softplus(h)
F.gelu(h); F.cosine_similarity(h, h); F.mse_loss(h, h); F.l1_loss(h, h); h * h; h + 1e-8; h + f
F.binary_cross_entropy_with_logits(h, h); F.binary_cross_entropy(f, f); torch.cat([h, h])
torch.addcmul(h, h, f); torch.atan2(h, h); torch.dot(row.half(), row); torch.trace(h)
F.pad(f3.half(), (1, 1), 'reflect'); torch.cdist(h, h)
F.interpolate(f3.half(), size=8); (h.double() @ h.double()); region(lambda: f @ f)
"""


def region(compute):
    with torch.autocast("cuda", enabled=False):
        return compute()


def main(kind: str) -> None:
    device = "cuda" if kind in ("cuda", "gpu") else "cpu"
    if kind == "emulated":
        from dtype_lint.runtime.cuda_autocast import follow_cuda_policy

        follow_cuda_policy()
    found = {}
    with FakeTensorMode() if kind == "cuda" else contextlib.nullcontext():
        wide = torch.rand(4, 4, device=device)
        names = {"torch": torch, "F": F, "f": wide, "h": wide.half(), "region": region}
        names |= {"f3": wide.unsqueeze(0), "row": wide.select(0, 0)}
        # The context manager would turn itself off where there is no GPU.
        for each in {device, "cuda"} if kind == "emulated" else {device}:
            torch.set_autocast_enabled(each, True)
            torch.set_autocast_dtype(each, torch.float16)
        for source in filter(None, map(str.strip, EXPRESSIONS.replace("\n", ";").split(";"))):
            try:
                found[source] = str(eval(source, names).dtype)
            except RuntimeError as error:
                found[source] = "refused" if "unsafe to autocast" in str(error) else str(error)
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
