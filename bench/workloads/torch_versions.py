"""The main workloads as a PyTorch user would write them, batched and on a GPU if there is one."""

import torch


def on_device(*arrays):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return [torch.as_tensor(array, dtype=torch.float32, device=device) for array in arrays]


def prepared(data, lams):
    X, y, folds, lams = on_device(*data, lams)
    design = torch.nn.functional.pad(X, (0, 1), value=1)
    held_out = folds == torch.arange(int(folds.max()) + 1, device=X.device)[:, None]
    penalties = torch.nn.functional.pad(lams[:, None].expand(-1, X.shape[1]), (0, 1))
    return design, y, held_out, penalties


def ridge(data, lams):
    design, y, held_out, penalties = prepared(data, lams)
    scores = []
    for test in held_out:
        kept = design[~test]
        theta = torch.linalg.solve(
            kept.T @ kept + torch.diag_embed(penalties), (y[~test] @ kept).expand(len(lams), -1)
        )
        scores.append((theta @ design[test].T - y[test]).square().mean(dim=1) / 2)
    return torch.stack(scores).mean(dim=0).cpu().numpy()


def logistic(data, lams, tol):
    """Newton's method along the path of penalties, with the folds side by side."""
    design, y, held_out, penalties = prepared(data, lams)
    weights, path = (~held_out).float(), []
    theta = design.new_zeros(len(weights), design.shape[1])
    for penalty in penalties:
        for _ in range(50):
            p = torch.sigmoid(theta @ design.T)
            gradient = (weights * (p - y)) @ design + penalty * theta
            if (gradient / weights.sum(dim=1, keepdim=True)).abs().max() < tol:
                break
            hessian = (design.T * (weights * p * (1 - p))[:, None]) @ design + torch.diag(penalty)
            theta = theta - torch.linalg.solve(hessian, gradient)
        path.append(theta)
    return {"theta": torch.stack(path).cpu().numpy()}


def kmeans(X, seed, k, restarts):
    """k-means++ and Lloyd's algorithm, with the restarts side by side."""
    torch.manual_seed(seed)
    (X,) = on_device(X)
    gaps, seeds = X.new_full((restarts, len(X)), 1e9), []
    for _ in range(k):
        seeds.append(X[torch.multinomial(gaps, 1)[:, 0]])
        gaps = torch.minimum(gaps, torch.cdist(seeds[-1], X).square())
    centroids, tol = torch.stack(seeds, dim=1), 1e-4 * X.var(dim=0).mean()
    for _ in range(300):
        gaps, nearest = torch.cdist(X[None], centroids).min(dim=2)
        members = (nearest[:, None] == torch.arange(k, device=X.device)[:, None]).float()
        before, centroids = centroids, members @ X / members.sum(dim=2, keepdim=True).clamp(min=1)
        if (centroids - before).square().sum(dim=(1, 2)).max() <= tol:
            break
    return (centroids[gaps.square().mean(dim=1).argmin()].cpu().numpy(),)
