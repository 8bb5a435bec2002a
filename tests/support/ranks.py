"""One rank of a real trainer. It prints what it saw, as JSON. `test_ranks.py` starts it.

Usage: ranks.py torch|resume|jax DATASET FOLDER
"""

import json
import logging
import os
import sys
import warnings
from pathlib import Path

import gandata
from gandata import augment

TASK, DATA, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
RANK, RANKS, EPOCHS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 3


def loader(**options):
    return gandata.Loader(DATA, batch_size=6, augment=[augment.latents(1)], **options)


def held_out():
    return gandata.EvalLoader(DATA, "train", batch_size=4, limit=17, pad=True, tensors="torch")


def noted(batch):
    return list(zip(batch["label"].tolist(), batch["z"][:, 0].tolist(), strict=True))


def with_lightning(checkpoint=None, folder=FOLDER, **options):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    seen, validated = [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            seen.append([self.global_step, noted(batch)])
            return self.layer(batch["z"]).sum()

        def validation_step(self, batch, _):
            validated.extend(batch["label"][batch["mask"]].tolist())
            self.log("count", batch["mask"].sum().float(), reduce_fx="sum", sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = {"dirpath": folder, "save_top_k": -1}
    callbacks = [
        ModelCheckpoint(filename="{step}", every_n_train_steps=1, **saving),
        ModelCheckpoint(filename="end-{step}", **saving),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        max_epochs=EPOCHS,
        callbacks=[] if checkpoint else callbacks,
        enable_checkpointing=not checkpoint,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )
    batches = loader(tensors="torch")
    if checkpoint:
        next(iter(batches))  # a look at a batch must not keep the state from being restored
    trainer.fit(Model(), batches, held_out(), ckpt_path=checkpoint)
    os.environ["WORLD_SIZE"] = str(RANKS)  # Lightning removes it as it ends
    return {"seen": seen, "validated": validated}


def with_accelerate(checkpoint=None):
    import accelerate
    import torch

    accelerator, seen = accelerate.Accelerator(), []
    batches = loader(tensors="torch", device=accelerator.device)
    _, batches, evaluation = accelerator.prepare(torch.nn.Linear(1, 1), batches, held_out())
    accelerator.register_for_checkpointing(batches)
    if checkpoint:
        accelerator.load_state(checkpoint)
    for _ in range(batches.step // len(batches), EPOCHS):
        for batch in batches:
            seen.append([batches.step - 1, noted(batch)])
            if not checkpoint:
                accelerator.save_state(FOLDER / f"accelerate-{batches.step}")
    gathered = map(accelerator.gather, evaluation)
    return {
        "seen": seen,
        "validated": [n for b in gathered for n in b["label"][b["mask"]].tolist()],
    }


def with_samplers():
    """`Sampler`, as Accelerate prepares it."""
    import accelerate
    import torch

    reader, found = gandata.Reader(DATA, fields=["label"]), {}
    for name, hosts in (("dealt", {"host_index": RANK, "host_count": 2}), ("split", {})):
        settings = accelerate.DataLoaderConfiguration(split_batches=not hosts)
        sampler = gandata.Sampler(reader, batch_size=6, epochs=1, **hosts)
        batches = torch.utils.data.DataLoader(reader, batch_sampler=sampler)
        batches = accelerate.Accelerator(dataloader_config=settings).prepare(batches)
        found[name] = [batch["label"].tolist() for _ in range(2) for batch in batches]
    return found


def main():
    if TASK == "jax":
        import jax

        address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
        jax.config.update("jax_cpu_collectives_implementation", None)
        batches, _ = loader(), os.environ.pop("WORLD_SIZE")
        jax.distributed.initialize(address, 2, RANK, coordinator_bind_address=address)
        found = {"seen": list(enumerate(noted(b) for _ in range(EPOCHS) for b in batches))}
        evaluation = gandata.EvalLoader(DATA, "train", batch_size=6)
        found["validated"] = [n for batch in evaluation for n in batch["label"].tolist()]
        try:
            next(iter(loader(seed=RANK)))
        except ValueError as error:
            found["refusal"] = str(error)
        return found
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if TASK == "resume":
        found = {path.name: with_lightning(path) for path in sorted(FOLDER.glob("*.ckpt"))}
        short = {"folder": FOLDER / "short", "limit_train_batches": 1}
        with_lightning(**short)
        found["short"] = with_lightning(FOLDER / "short/end-step=1.ckpt", **short)
        return found | {path.name: with_accelerate(path) for path in FOLDER.glob("accelerate-*")}
    import torch.distributed

    batches = loader()
    torch.distributed.init_process_group("gloo")
    size = os.environ.pop("WORLD_SIZE")  # so that only torch.distributed tells
    found = {"plain": {"seen": list(enumerate(noted(b) for _ in range(EPOCHS) for b in batches))}}
    derived = gandata.derive(DATA, FOLDER / "derived", lambda batch: {"twice": 2 * batch["label"]})
    os.environ["WORLD_SIZE"] = size
    found |= {"lightning": with_lightning(), "accelerate": with_accelerate()}
    from accelerate import Accelerator

    with Accelerator().main_process_first():
        first = gandata.derive(DATA, FOLDER / "first", lambda batch: {"twice": 2 * batch["label"]})
    assert first == derived
    found["limited"] = with_lightning(folder=FOLDER / "limited", limit_train_batches=2)
    found["again"] = with_lightning(FOLDER / "step=4.ckpt")
    return found | {"samplers": with_samplers(), "derived": derived.fingerprint}


print(json.dumps(main()))
assert "tensorflow" not in sys.modules or TASK != "jax"
