from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import monai.losses
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.inferers import SimpleInferer
from monai.networks.nets import DynUNet
from monai.transforms import Compose
from torch import nn

import phtrans_monai as p
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.geometry import IGNORED
from phtrans_monai.training.memory import Recomputation
from phtrans_monai.training.optimisation import clip_gradients, hidden_weights, orthogonalise


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("size", [(9, 7), (4, 9, 7)])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch": True}, {"include_background": True, "squared_pred": True, "lambda_dice": 0.6, "lambda_ce": 0.4}],
)
def test_the_loss_and_its_gradient_agree_with_monai(size, options):
    logits, target = torch.randn(2, 5, *size, requires_grad=True), torch.randint(4, (2, 1, *size), dtype=torch.uint8)
    oracle = monai.losses.DiceCELoss(softmax=True, to_onehot_y=True, **{"include_background": False, **options})
    ours, theirs = p.DiceCELoss(**options)(logits, target), oracle(logits, target)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits))


@pytest.mark.parametrize("batch", [False, True])
def test_dice_can_leave_out_the_classes_that_a_batch_lacks(batch):
    logits, target = torch.randn(2, 5, 6, 6, 6), torch.randint(3, (2, 1, 6, 6, 6), dtype=torch.uint8)
    by_class = monai.losses.DiceLoss(softmax=True, to_onehot_y=True, batch=batch, reduction="none")(logits, target)
    expected = by_class.reshape(-1, 5)[:, 1:3].mean() + nn.functional.cross_entropy(logits, target[:, 0].long())
    torch.testing.assert_close(p.DiceCELoss(batch=batch, present_only=True)(logits, target), expected)


def test_deep_supervision_has_nnunets_weights():
    outputs, target = [torch.randn(2, 3, n, n) for n in (16, 8, 4, 2)], torch.randint(3, (2, 1, 16, 16)).byte()
    oracle = monai.losses.DeepSupervisionLoss(p.DiceCELoss(), weights=[8 / 15, 4 / 15, 2 / 15, 1 / 15])
    torch.testing.assert_close(p.DeepSupervisionLoss(p.DiceCELoss())(outputs, target), oracle(outputs, target))


def test_muon_agrees_with_torchs_muon_and_adamw():
    ours, theirs = (nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 8)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    rest = [*theirs[0].parameters(), theirs[2].bias]
    muon = torch.optim.Muon([theirs[2].weight], 0.01, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimisers = p.Muon(ours, 0.01, adamw_factor=3), muon, torch.optim.AdamW(rest, 0.03, (0.9, 0.95), weight_decay=0)
    for _ in range(3):
        for pair in zip(ours.parameters(), theirs.parameters(), strict=True):
            pair[0].grad = torch.randn_like(pair[0])
            pair[1].grad = pair[0].grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=5e-4, rtol=0)  # theirs is in bfloat16


def test_making_room_keeps_the_gradients():
    network = p.PHTrans(2, 1, 3, 16, [4, 8], [2], [3, 3], [2], 4, dropout=0, drop_path=0, deep_supervision=1)
    images, target = torch.randn(3, 1, 16, 16), torch.randint(3, (3, 1, 16, 16)).byte()
    loss, run = p.DeepSupervisionLoss(p.DiceCELoss(batch=True)), Recomputation(network, SimpleInferer())

    def step():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes) or x, lambda x: x):
            outputs = run(images)
        return sum(kept), torch.autograd.grad(loss(outputs, target), list(network.parameters()))

    memory, expected = step()
    while run.make_room(len(images)):
        less, gradients = step()
        torch.testing.assert_close(gradients, expected)
        assert less <= memory
    assert less < memory / 6


def cached(folder, spacing=1.0, cache=None, checked=False):
    dataset = read_dataset(folder)
    samples = [case.as_sample() for case in (validate_dataset(dataset, None) if checked else dataset).cases]
    steps = Compose([p.LoadImaged(1, [0, 1, 2]), p.Resampled([spacing] * 3)])
    return p.CachedDataset(samples, steps, cache or folder / "cache")


def test_the_cache_is_reused_until_a_file_or_a_transform_changes(tmp_path, make_balls, save):
    first = cached(make_balls(tmp_path, cases=2))
    stamp = (first.folders[0] / "image.npy").stat().st_mtime_ns
    assert (cached(tmp_path).folders[0] / "image.npy").stat().st_mtime_ns == stamp
    assert cached(tmp_path, spacing=2.0)[0]["image"].shape == (1, 10, 9, 8)
    save(tmp_path / "labels/ball0.nii.gz", np.ones((20, 18, 16), np.uint8))
    assert cached(tmp_path)[0]["label"].all()


@pytest.mark.parametrize("checked", [False, True])
def test_moved_data_keep_their_cache_entries(tmp_path, make_balls, checked):
    first = cached(make_balls(tmp_path / "here", cases=2), cache=tmp_path / "cache", checked=checked)
    moved = cached((tmp_path / "here").rename(tmp_path / "there"), cache=tmp_path / "cache", checked=checked)
    assert moved.folders == first.folders and len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.parametrize("name", ["image.npy", "label.npy", "places.npy", "checksums.json"])
def test_a_damaged_cache_entry_is_made_again(tmp_path, make_balls, name):
    path = cached(make_balls(tmp_path, cases=1)).folders[0] / name
    sound = path.read_bytes()
    path.write_bytes(sound[:128].ljust(len(sound), b"\0"))  # the header and the size stay
    cached(tmp_path)
    assert path.read_bytes() == sound


@pytest.mark.parametrize("function", ["$lambda x: x", lambda x: x])
def test_a_step_that_cannot_key_the_cache_is_refused(tmp_path, make_balls, function):
    samples = [case.as_sample() for case in read_dataset(make_balls(tmp_path, cases=1)).cases]
    step = ConfigParser({"step": {"_target_": "monai.transforms.Lambda", "func": function}}).step
    with pytest.raises(p.UserError, match="In place of a lambda"):
        p.CachedDataset(samples, Compose([step]), tmp_path / "cache")


@pytest.mark.parametrize("patch", [[2, 2], [2, 2, 2]])
def test_foreground_is_oversampled(tmp_path, make_balls, patch):
    dataset = cached(make_balls(tmp_path, cases=2, shape=(60, 60, 60)))
    for share in (0, 0.33, 1):
        loader = p.PatchLoader(dataset, 4, patch, patch, share, seed=0)
        hits = torch.cat([loader[step]["label"].flatten(1).any(dim=1) for step in range(50)])
        assert hits.float().mean() == pytest.approx(share, abs=0.05)


def test_a_small_scan_lies_whole_in_its_patch_and_workers_give_the_same_batches(tmp_path, make_balls):
    dataset = cached(make_balls(tmp_path, cases=1))
    loader = p.PatchLoader(dataset, 2, [24] * 3, [30] * 3, 0.5, seed=0, num_workers=1, start=7)
    batch = next(iter(loader))
    assert torch.equal(batch["image"], loader[7]["image"])
    assert batch["image"][..., 3:27, 3:27, 3:27].sum().item() == pytest.approx(
        2 * dataset[0]["image"].sum().item(), rel=1e-5
    )


def test_the_region_loss_follows_its_formula():
    logits, target = torch.randn(2, 2, 6, 5), torch.randint(3, (2, 1, 6, 5)).byte()
    masks, prob = torch.cat([target > 0, target == 2], dim=1).float(), logits.sigmoid()
    dice = 2 * (prob * masks).sum((2, 3)) / (prob.square() + masks).sum((2, 3))
    bce = -(masks * prob.log() + (1 - masks) * (1 - prob).log()).mean()
    loss = p.RegionLoss([[128, 255], [255]], [0, 128, 255], squared_pred=True, lambda_bce=0.5)
    torch.testing.assert_close(loss(logits, target), 1 - dice.mean() + bce / 2)


@pytest.mark.parametrize(
    "loss", [p.DiceCELoss(batch=True), p.DiceCELoss(squared_pred=True), p.RegionLoss([[0], [1, 2], [2]], [0, 1, 2])]
)
def test_ignored_voxels_are_as_good_as_cut_off(loss):
    outputs = [torch.randn(2, 3, n, n, n, requires_grad=True) for n in (8, 4)]
    target, loss = torch.randint(3, (2, 1, 8, 8, 8)).byte(), p.DeepSupervisionLoss(loss)
    target[..., 4:] = IGNORED
    ours, cut = loss(outputs, target), loss([x[..., : x.shape[-1] // 2] for x in outputs], target[..., :4])
    torch.testing.assert_close([ours, *torch.autograd.grad(ours, outputs)], [cut, *torch.autograd.grad(cut, outputs)])
    nothing = loss(outputs, torch.full_like(target, IGNORED))
    assert nothing == 0 and not any(gradient.any() for gradient in torch.autograd.grad(nothing, outputs))


@pytest.mark.parametrize(("scale", "dtype"), [(8, torch.float32), (1, torch.bfloat16)])
def test_the_loss_takes_confident_and_half_precision_logits_in_chunks(monkeypatch, scale, dtype):
    monkeypatch.setattr("phtrans_monai.training.losses.CHUNK", 500)
    logits = (scale * torch.randn(2, 5, 6, 7, 4)).to(dtype).movedim(-1, 1).requires_grad_()
    target, oracle = torch.randint(4, (2, 1, 5, 6, 7)), monai.losses.DiceCELoss(False, True, softmax=True)
    with torch.autocast("cpu", torch.bfloat16):
        ours = p.DiceCELoss()(logits, target.byte())
    theirs = oracle(logits.float(), target)
    torch.testing.assert_close(
        [ours, *torch.autograd.grad(ours, logits)], [theirs, *torch.autograd.grad(theirs, logits)]
    )


def test_wild_logits_still_point_to_the_true_class():
    logits = torch.tensor([1e4, -1e4]).view(1, 2, 1, 1).requires_grad_()
    p.DiceCELoss()(logits, torch.ones(1, 1, 1, 1).byte()).backward()
    assert logits.grad.flatten().tolist() == pytest.approx([1, -1])


def test_patches_of_a_partly_labelled_scan_hold_labelled_voxels_and_ignored_padding(tmp_path, save):
    labels = np.full((40, 40, 6), 9, np.uint8)
    labels[3], labels[30], labels[30, 5, 2] = 0, 0, 1
    sample = {"image": save(tmp_path / "i.nii", np.ones(labels.shape)), "label": save(tmp_path / "l.nii", labels)}
    dataset = p.CachedDataset([sample], Compose([p.LoadImaged(1, [0, 1], ignore=9)]), tmp_path)
    batch = p.PatchLoader(dataset, 40, [8, 8, 8], [8, 8, 8], 0.5, seed=0)[0]
    assert (batch["label"] == 0).flatten(1).any(dim=1).all() and (batch["label"][:20] == 1).flatten(1).any(dim=1).all()
    assert batch["label"][batch["image"] == 0].unique().tolist() == [IGNORED]


def test_a_cache_entry_that_was_cut_short_is_made_once_more_and_by_one_process(tmp_path, make_balls, monkeypatch):
    first = cached(make_balls(tmp_path, cases=1))
    [folder], expected, loads, load = first.folders, first[0], [], p.LoadImaged.__call__
    (folder / "image.npy").rename(folder / ".0123abcd.image.npy")
    monkeypatch.setattr(p.LoadImaged, "__call__", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr("phtrans_monai.training.cache.IN_MEMORY", 0)
    with ThreadPoolExecutor() as pool:
        for dataset in pool.map(cached, [tmp_path] * 3):
            torch.testing.assert_close(dataset[0], expected)
    assert loads == [1] and not list(folder.glob(".*.npy"))
    (folder / "label.npy").write_bytes(b"")
    with pytest.raises(p.UserError, match="damaged or gone"):
        dataset[0]


def test_orthogonalising_follows_the_plain_iteration_also_at_low_rank():
    stacks = [torch.randn(2, 8, 40), torch.randn(1, 40, 8), 1e-6 * torch.randn(3, 64, 2) @ torch.randn(3, 2, 900)]
    for stack, result in zip(stacks, orthogonalise(stacks), strict=True):
        u, s, v = torch.linalg.svd(stack.double(), full_matrices=False)
        s = s / s.norm(dim=1, keepdim=True)
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        torch.testing.assert_close(result.double(), u * s[:, None] @ v, atol=1e-3, rtol=0)
    assert not orthogonalise([torch.zeros(1, 3, 5)])[0].any()


def test_muon_exempts_the_input_layer_and_minds_no_memory_layout():
    networks = [p.PHTrans(2, 3, 3, 16, [4, 8], [2], [3, 3], [2], 4) for _ in range(2)]
    networks[1].load_state_dict(networks[0].state_dict())
    hidden = {id(weight) for weight in hidden_weights(networks[0])}
    assert (
        id(networks[0].encoder[0].convs[0].conv.weight) not in hidden and id(networks[0].downs[1].conv.weight) in hidden
    )
    p.place(networks[1], "cpu")
    for network in networks:
        torch.manual_seed(0)
        for weight in network.parameters():
            weight.grad = torch.empty_like(weight).copy_(torch.randn(weight.shape))
        p.Muon(network, 0.01).step()
    torch.testing.assert_close(*(network.state_dict() for network in networks))


def test_a_non_finite_gradient_leaves_the_weights_alone():
    layer = p.place(nn.Conv2d(2, 3, 3), "cpu")
    layer(torch.full((1, 2, 3, 3), torch.inf)).sum().backward()
    clip_gradients(torch.optim.SGD(layer.parameters()), 1)
    assert not layer.weight.grad.any() and not layer.bias.grad.any()


def test_muon_skips_its_whole_step_after_an_overflow():
    network = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 2))
    muon, scaler = p.Muon(network, 0.01), torch.amp.GradScaler("cpu")
    for factor in (1, torch.inf):
        before = deepcopy((network.state_dict(), muon.state_dict()["state"]))
        muon.zero_grad()
        scaler.scale(factor * network(torch.randn(3, 4)).sum()).backward()
        scaler.unscale_(muon)
        clip_gradients(muon, 1)
        scaler.step(muon)
        scaler.update()
    assert before[1]
    torch.testing.assert_close((network.state_dict(), muon.state_dict()["state"]), before, rtol=0, atol=0)


def test_muon_exempts_the_output_layers_of_a_stock_network():
    network = DynUNet(2, 1, 3, [3] * 3, [1, 2, 2], [2, 2], [4, 8, 8], deep_supervision=True)
    hidden = {id(weight) for weight in p.Muon(network, 0.01, input_shape=[1, 16, 16]).param_groups[0]["params"]}
    heads = network.output_block, *network.deep_supervision_heads
    assert not any(id(head.conv.conv.weight) in hidden for head in heads)
    assert id(network.bottleneck.conv1.conv.weight) in hidden


def test_stacked_deep_supervision_counts_as_a_list_does():
    stack, target = torch.randn(2, 3, 4, 8, 8), torch.randint(4, (2, 1, 8, 8)).byte()
    oracle = monai.losses.DeepSupervisionLoss(p.DiceCELoss(), weights=[4 / 7, 2 / 7, 1 / 7])
    expected = oracle(list(stack.unbind(1)), target)
    torch.testing.assert_close(p.DeepSupervisionLoss(p.DiceCELoss())(stack, target), expected)


def test_the_loss_takes_labels_in_any_memory_layout():
    logits, target = torch.randn(1, 3, 4, 6, 5), torch.randint(3, (1, 1, 6, 5, 4)).byte().movedim(-1, 2)
    assert p.DiceCELoss()(logits, target) == p.DiceCELoss()(logits, target.contiguous())
