import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near
from sklearn.linear_model import ElasticNet, Ridge

from mmdicattn.ops import exact_codes


def problem(C, K, shared=0.0):
    """Tokens, and atoms that have `shared` of a direction in common."""
    atoms = torch.randn(C, K) + shared * torch.randn(C, 1)
    return torch.randn(5, C).double(), F.normalize(atoms.double(), dim=0)


@pytest.mark.parametrize('C, K', [(20, 20), (12, 48), (30, 7)])
@pytest.mark.parametrize('shared', [0.0, 2.0], ids=['random', 'coherent'])
@pytest.mark.parametrize('l1, l2', [(0.6, 0.5), (0.1, 0.05)])
def test_agrees_with_scikit_learn(C, K, shared, l1, l2):
    x, atoms = problem(C, K, shared)
    rival = ElasticNet(
        alpha=(l1 + l2) / C,
        l1_ratio=l1 / (l1 + l2),
        fit_intercept=False,
        tol=1e-14,
        max_iter=100_000,
    ).fit(atoms.numpy(), x.T.numpy())
    expected = torch.from_numpy(rival.coef_)
    assert_near('codes', exact_codes(x, atoms, l1, l2), expected, 1e-9)


def test_without_sparsity_it_is_ridge_regression():
    x, atoms = problem(12, 20)
    rival = Ridge(0.5, fit_intercept=False).fit(atoms.numpy(), x.T.numpy())
    expected = torch.from_numpy(rival.coef_)
    assert_near('codes', exact_codes(x, atoms, 0.0, 0.5), expected, 1e-10)


def test_gradients_match_finite_differences():
    inputs = [tensor.requires_grad_() for tensor in problem(5, 6)]
    assert torch.autograd.gradcheck(
        lambda x, atoms: exact_codes(x, atoms, 0.6, 0.5), inputs
    )


def test_rejects_problems_without_one_solution():
    x, atoms = problem(4, 8)
    with pytest.raises(ValueError, match='l2 > 0'):
        exact_codes(x, atoms, 0.6, 0.0)
    with pytest.raises(ValueError, match='NaN'):
        exact_codes(x / 0, atoms, 0.6, 0.5)
