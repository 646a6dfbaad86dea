"""Slow, literal forms of the refiners and losses, as the papers' authors compute them.

The tests check the package against these, and the benchmark times it against them.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from skimage.segmentation import slic

CRF_CONSTANTS = {"A": (60, 5, 5, 1), "B": (80, 13, 10, 5)}  # sigma xy, sigma rgb, weight, steps


def _dilated(planes, kernels, dilations):
    "Each 3 x 3 kernel at each dilation on each channel: batch, channels, samples, height, width."
    single = planes.reshape(-1, 1, *planes.shape[2:])
    responses = [F.conv2d(F.pad(single, [d] * 4, mode="replicate"), kernels, dilation=d) for d in dilations]
    return torch.cat(responses, 1).unflatten(0, planes.shape[:2])


def convolution_pamr(images, maps, steps=10, dilations=(1, 2, 4, 8, 12, 24)):
    "PAMR with dilated convolutions, the form used by Araslanov and Roth (visinf/1-stage-wseg) and by MFNet."
    grid = torch.eye(9, dtype=images.dtype, device=images.device).view(9, 1, 3, 3)
    ring = grid[[0, 1, 2, 3, 5, 6, 7, 8]]
    deviation = _dilated(images, grid, dilations).std(2, keepdim=True)
    scores = -_dilated(images, grid[4] - ring, dilations).abs() / (1e-8 + 0.1 * deviation)
    weights = scores.mean(1, keepdim=True).softmax(2)
    maps = F.interpolate(maps, images.shape[2:], mode="bilinear", align_corners=True)
    for _ in range(steps):
        maps = (_dilated(maps, ring, dilations) * weights).sum(2)
    return maps


def pydensecrf_crf(photo, probability, variant="B", steps=None):
    "The foreground probability from pydensecrf, with the constants of MFNet's CRF A or B."
    from pydensecrf.densecrf import DenseCRF2D

    sigma_xy, sigma_rgb, weight, default_steps = CRF_CONSTANTS[variant]
    q = np.stack([1 - probability, probability]).reshape(2, -1)
    unary = -np.log(q + 1e-8) / (1.05 / (1 + np.exp(-q))) if variant == "A" else -np.log(q.clip(1e-5, 1))
    crf = DenseCRF2D(photo.shape[1], photo.shape[0], 2)
    crf.setUnaryEnergy(np.ascontiguousarray(unary, np.float32))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    crf.addPairwiseBilateral(sxy=sigma_xy, srgb=sigma_rgb, rgbim=photo.copy(), compat=weight)
    return np.array(crf.inference(default_steps if steps is None else steps))[1].reshape(photo.shape[:2])


def authors_pixel_label(photo, seed):
    "Y1 as in DUTyimmy/generatePGT: PAMR at quarter size, binarised, then CRF A."
    height, width = photo.shape[:2]
    small = cv2.resize(photo, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
    refined = convolution_pamr(torch.tensor(small).permute(2, 0, 1)[None] / 255, torch.tensor(seed)[None, None])
    enlarged = cv2.resize((refined / (refined.max() + 1e-5))[0, 0].numpy(), (width, height))
    return pydensecrf_crf(photo, (enlarged > 0.4).astype(np.float32), "A")


def authors_superpixel_label(photo, seed):
    "Y2 as in DUTyimmy/generatePGT: scikit-image SLIC at full size, then CRF B."
    seed = cv2.resize(seed, photo.shape[1::-1])
    snapped = np.where(seed > 1.2 * seed.mean(), 1, np.where(seed < 0.7 * seed.mean(), 0, seed))
    segments = slic(photo, n_segments=200, compactness=20, start_label=0)
    means = np.bincount(segments.ravel(), snapped.ravel()) / np.bincount(segments.ravel())
    return pydensecrf_crf(photo, means[segments], "B")


def unfold_gated_crf_loss(probabilities, images, radius=5, sigma_xy=6, sigma_rgb=0.1):
    "The gated CRF loss with every window unfolded, and zero padding, the form used by shuyonggao/PSOD."
    batch, _, height, width = images.shape
    mean, std = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    grid = torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")).to(images)
    features = torch.cat([grid.expand(batch, -1, -1, -1) / sigma_xy, (images - mean) / std / sigma_rgb], 1)

    def differences(planes):
        windows = F.unfold(planes, 2 * radius + 1, padding=radius).view(batch, planes.shape[1], -1, height, width)
        return windows - planes[:, :, None]

    kernel = torch.exp(-0.5 * differences(features).square().sum(1, keepdim=True))
    return (kernel * differences(probabilities).abs()).sum(2).mean()


def convolution_smoothness_loss(probabilities, images):
    "The smoothness loss with one convolution a filter, the form used by wangbo-zhao/WSVSOD."
    grey = (images * images.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
    sobel = images.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    laplacian = images.new_tensor([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]])

    def term(kernel):
        change, edge = (F.conv2d(plane, kernel[None, None], padding=1).abs() for plane in (probabilities, grey))
        return ((change * torch.exp(-10 * edge)) ** 2 + 1e-6).sqrt().mean()

    return 10 * (term(sobel) + term(sobel.T)) + term(laplacian)
