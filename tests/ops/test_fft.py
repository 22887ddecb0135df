import pytest
import torch


@pytest.mark.parametrize("length", [1, 2, 7, 32, 37, 400, 2 * 101, 2048])
def test_transforms_match_at_any_length(check, length):
    def transforms(x):
        bins = torch.fft.rfft(x, norm="ortho")
        return (
            bins,
            torch.fft.irfft(bins * 1j + 1, length, norm="ortho"),
            torch.fft.ifft(torch.complex(x, x * x)),
        )

    check(transforms, shapes=[(3, length)])


def test_a_dynamic_length_is_transformed(check):
    def transforms(x):
        return torch.fft.rfft(x, norm="ortho"), torch.fft.irfft(torch.fft.rfft(x), x.shape[-1])

    check(transforms, shapes=[(2, 4), (2, 70)], probes=[(2, 33), (2, 64), (2, 5)])


def test_float64_keeps_its_precision(check):
    check(lambda x: torch.fft.fft(x), shapes=[(2, 3 * 67)], dtype=torch.float64, rtol=0, atol=1e-12)


def test_several_dimensions_are_transformed(check):
    def transforms(x):
        return torch.fft.irfft2(torch.fft.rfft2(x) * 2j, x.shape[-2:]), torch.fft.fftn(
            x, dim=(0, 2), norm="ortho"
        )

    check(transforms, shapes=[(3, 6, 9)])


def test_the_real_bins_have_the_phase_that_torch_gives(check):
    check(lambda x: torch.fft.rfft(x)[:, ::8].angle(), shapes=[(50, 16)])


def test_stft_and_istft_follow_a_dynamic_length(check):
    window = torch.hann_window(64)

    def denoise(wave):
        bins = torch.stft(wave, 64, 16, window=window, return_complex=True)
        return torch.istft(torch.polar(bins.abs().sqrt(), bins.angle()), 64, 16, window=window)

    check(denoise, shapes=[(2, 100), (2, 400)], probes=[(2, 257)])
