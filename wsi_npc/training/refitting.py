"""The head learns from jittered patches and moving features. Here it is solved afresh for the finished, plain ones."""

import torch
from torch.nn import functional

from wsi_npc.geometry import Floats, Integers
from wsi_npc.models.heads.patch_head import PatchHead

_PENALTY = 0.2  # times the features' mean variance
_SURE_LEAD = 4  # in logits, for a patch that fits its class exactly: about what label smoothing of 0.1 allows


@torch.no_grad()
def refit_head(head: PatchHead, features: Floats, labels: Integers) -> None:
    """Replace the last layer by a ridge regression on the labels, in which all classes weigh the same."""
    last = head.eval().last
    inputs = head.last_inputs(torch.from_numpy(features).to(last.weight)).cpu().double()
    members = functional.one_hot(torch.from_numpy(labels).long(), last.out_features).double()
    shares = members @ (1 / members.sum(0)) / last.out_features
    mean = shares @ inputs
    centred = inputs - mean
    weighted = centred.T * shares
    covariance = weighted @ centred
    covariance.diagonal().add_(_PENALTY * covariance.diagonal().mean() + 1e-9)
    weight = torch.linalg.solve(covariance, weighted @ members * _SURE_LEAD)
    last.weight.copy_(weight.T)
    last.bias.copy_(-mean @ weight)
