"""A real GPU, with the methods that tests also find on the simulated one."""

import torch


class Real:
    def put(self, tensor, index=0):
        return tensor.detach().to(torch.device("cuda", index))

    def get(self, tensor):
        return tensor.detach().cpu()

    def device_of(self, tensor):
        return tensor.device

    def new_stream(self):
        return torch.cuda.Stream()

    def on_stream(self, stream):
        return torch.cuda.stream(stream)

    def synchronize(self):
        torch.cuda.synchronize()

    def wait(self):
        """`synchronize`, less the microseconds that it spends in Python."""
        torch._C._cuda_synchronize()

    def cards(self):
        return torch.cuda.device_count()
