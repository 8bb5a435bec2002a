"""One rank of each trainer, used as its tutorial uses a DataLoader. It prints what it saw.

Usage: torch_trainers.py train|resume DATASET FOLDER
"""

import json
import logging
import os
import random
import sys
import warnings
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy

import gandata
from gandata._loader import agreement

TASK, DATA, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
RANK, RANKS, EPOCHS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 3


def drawing(example):
    pixel = float(example["image"][0, 0, 0]) + random.random() + torch.rand(()).item()
    return {"x": torch.tensor([pixel]), "labels": example["label"]}


def loader(**options):
    usual = {"batch_size": 4, "num_workers": 0, "augment": gandata.augment.flip()}
    return gandata.DataLoader(DATA, transform=drawing, **usual | options)


def held_out():
    return loader(shuffle=False)


def noted(batch):
    return list(zip(batch["labels"].tolist(), batch["x"][:, 0].tolist(), strict=True))


def refusal(function):
    try:
        function()
    except ValueError as error:
        return str(error)


def plain():
    found = {}
    for name, batches in (("untold", loader(num_workers=1)), ("told", loader())):
        model, found[name] = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)), []
        for epoch in range(EPOCHS):
            if name == "told":
                batches.sampler.set_epoch(epoch)
            for batch in batches:
                model(batch["x"]).sum().backward()
                found[name].append(noted(batch))
    found["validated"] = [n for batch in held_out() for n, _ in noted(batch)]
    return found


def mistakes():
    found = {"alone": RANK == 0 and len(list(loader(seed=7)))}
    for name, make in {
        "DataLoader": lambda: loader(seed=RANK),
        "Loader": lambda: gandata.Loader(DATA, batch_size=4 * (1 + RANK)),
        "Sampler": lambda: gandata.Sampler(gandata.Reader(DATA), batch_size=4, seed=RANK),
    }.items():
        found[name] = refusal(lambda make=make: next(iter(make())))
    for name, batches in {"epoch": loader(), "step": gandata.Loader(DATA, batch_size=4)}.items():
        _ = RANK == 0 and list(batches)
        found[name] = refusal(lambda batches=batches: next(iter(batches)))
    usual, agreement.PATIENCE = agreement.PATIENCE, 0.3
    evaluations = (
        loader(shuffle=False, batch_size=5),
        gandata.EvalLoader(DATA, "train", batch_size=6, pad=True),
    )
    for evaluation in evaluations:
        next(iter(evaluation))
    found["evaluated alone"] = [RANK == 0 and refusal(lambda e=e: list(e)) for e in evaluations]
    agreement.PATIENCE = usual
    dist.barrier()
    return found


def with_accelerate(resumed_from=None):
    accelerator, batches = accelerate.Accelerator(gradient_accumulation_steps=4), loader()
    found = {"seen": [], "synced": [], "unprepared": refusal(lambda: next(iter(batches)))}
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    found["planned"] = len(batches)
    model, optimizer, batches, evaluation = accelerator.prepare(
        model, optimizer, batches, held_out()
    )
    first, skipped = divmod(resumed_from or 0, len(batches))
    if resumed_from:
        accelerator.load_state(FOLDER / f"accelerate-{resumed_from}")
    for epoch in range(first, EPOCHS):
        rest = (
            accelerator.skip_first_batches(batches, skipped)
            if epoch == first and skipped
            else batches
        )
        for batch in rest:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["x"]).sum())
                optimizer.step()
            found["seen"].append(noted(batch))
            found["synced"].append(accelerator.sync_gradients)
            if not resumed_from:
                accelerator.save_state(FOLDER / f"accelerate-{len(found['seen'])}")
    gathered = [accelerator.gather_for_metrics(batch["labels"]) for batch in evaluation]
    return found | {"validated": torch.cat(gathered).tolist()}


def scheduled():
    accelerator, batches = accelerate.Accelerator(), loader()
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 1.0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    optimizer, batches, schedule = accelerator.prepare(optimizer, batches, schedule)
    return [optimizer.step() or schedule.step() or schedule.get_last_lr()[0] for _ in batches]


def with_trainer(resumed_from=None):
    seen, validated = [], []

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def forward(self, x, labels):
            seen.extend([noted({"x": x, "labels": labels})] * self.training)
            return {"loss": self.layer(x).mean(), "logits": x}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader())

    arguments = transformers.TrainingArguments(
        str(FOLDER / "trainer"),
        num_train_epochs=EPOCHS,
        save_steps=3,
        save_strategy="no" if resumed_from else "steps",
        per_device_eval_batch_size=4,
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
        logging_strategy="no",
        optim="sgd",
    )
    trainer = Trainer(
        Model(),
        arguments,
        eval_dataset=held_out().dataset,
        compute_metrics=lambda result: validated.extend(result.label_ids.tolist()) or {},
    )
    trainer.train(resumed_from and str(FOLDER / f"trainer/checkpoint-{resumed_from}"))
    trainer.evaluate()
    return {"seen": seen, "validated": validated}


def with_lightning(folder=None, checkpoint=None, predicts=False, **options):
    """It saves after each step, after each epoch, and inside the fourth step."""
    seen, validated = [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            seen.append(noted(batch))
            if folder and self.global_step == 3:
                self.trainer.save_checkpoint(FOLDER / folder / "inside-step=3.ckpt")
            return self.layer(batch["x"]).sum()

        def validation_step(self, batch, _):
            validated.extend([self.current_epoch, n] for n in batch["labels"].tolist())

        def predict_step(self, batch, _):
            return batch["labels"].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    saving = {"dirpath": FOLDER / str(folder), "save_top_k": -1}
    callbacks = [
        ModelCheckpoint(filename="{step}", every_n_train_steps=1, **saving),
        ModelCheckpoint(filename="end-{step}", **saving),
    ]
    trainer = quiet_trainer(
        callbacks=callbacks if folder else [], enable_checkpointing=bool(folder), **options
    )
    trainer.fit(
        Model(), loader(), held_out(), ckpt_path=checkpoint and FOLDER / f"{checkpoint}.ckpt"
    )
    predicted = trainer.predict(Model(), held_out()) if predicts else ()
    return {"seen": seen, "validated": validated, "predicted": [n for b in predicted for n in b]}


def with_two_loaders(checkpoint=None, **options):
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            seen.append([noted(one) for one in batch])
            return self.layer(batch[0]["x"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    saving = ModelCheckpoint(FOLDER / "two", "{step}", every_n_train_steps=1, save_top_k=-1)
    is_first = not (checkpoint or options)
    trainer = quiet_trainer(callbacks=[saving] * is_first, enable_checkpointing=is_first, **options)
    trainer.fit(Model(), [loader(), loader(batch_size=12)], ckpt_path=checkpoint)
    return {"seen": seen}


def quiet_trainer(**options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    usual = {
        "accelerator": "cpu",
        "devices": RANKS,
        "max_epochs": EPOCHS,
        "num_sanity_val_steps": 0,
    }
    return lightning.Trainer(**usual | quiet | options)


def with_fabric(resumed_from=None):
    fabric, seen = lightning.Fabric(accelerator="cpu", devices=RANKS), []
    fabric.launch()
    batches = fabric.setup_dataloaders(loader())
    state = {"epoch": 0, "loader": batches}
    if resumed_from:
        fabric.load(FOLDER / f"fabric-{resumed_from}", state)
    for epoch in range(state["epoch"], EPOCHS):
        state["epoch"] = epoch
        for batch in batches:
            seen.append(noted(batch))
            if not resumed_from:
                fabric.save(FOLDER / f"fabric-{len(seen)}", state)
    return {"seen": seen}


def sharing_layers():
    def first_batches():
        whole = gandata.Loader(DATA, batch_size=4)
        return [next(iter(loader()))["labels"].tolist(), next(iter(whole))["label"].tolist()]

    class Model(lightning.LightningModule):
        def configure_model(self):
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            found["Lightning"] = [batch["labels"].tolist(), first_batches()[1]]
            return self.layer(batch["x"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    found, sizes = {}, {"data_parallel_size": 1, "tensor_parallel_size": 2}
    trainer = quiet_trainer(
        strategy=ModelParallelStrategy(**sizes), max_steps=1, enable_checkpointing=False
    )
    trainer.fit(Model(), loader())
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda model, _: model, **sizes)
    (fabric := lightning.Fabric(accelerator="cpu", strategy=strategy, devices=2)).launch()
    found["Fabric"] = first_batches()
    fabric._launched = False
    return found


def accelerate_sharing_layers():
    accelerator = accelerate.Accelerator()
    # Accelerate makes this mesh from a ParallelismConfig, which it refuses on CPUs.
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    accelerator.state.device_mesh = mesh
    batches = accelerator.prepare(loader()), gandata.Loader(DATA, batch_size=4)
    return [next(iter(batches[0]))["labels"].tolist(), next(iter(batches[1]))["label"].tolist()]


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if TASK == "resume":
        found = {f"lightning {n}": with_lightning(None, f"first/step={n}") for n in (2, 6, 8)}
        with_lightning("alone")
        overfitted = with_two_loaders(overfit_batches=1)["seen"]
        assert (
            len(overfitted) == EPOCHS and len({str([n for n, _ in b]) for b, _ in overfitted}) == 1
        )
        return found | {"fabric 8": with_fabric(8)}
    dist.init_process_group("gloo")
    if TASK == "grow":
        return {f"lightning {n}": with_lightning(None, f"alone/step={n}") for n in (3, 8)}
    found = {"plain": plain(), "mistakes": mistakes(), "sharing": sharing_layers()}
    found["lightning"] = with_lightning("first", predicts=True)
    for name in ("step=2", "inside-step=3", "step=6", "end-step=6", "step=8"):
        again = f"after-{name}"
        found[f"lightning {name}"] = with_lightning(again, f"first/{name}")
        for step in (9, 12) if "6" in name else (9,) * (name == "step=8"):
            found[f"lightning {name}, step={step}"] = with_lightning(None, f"{again}/step={step}")
    found["limited"] = with_lightning("limited", limit_train_batches=4)
    for name in ("step=4", "end-step=4", "step=5"):
        found[f"limited {name}"] = with_lightning(None, f"limited/{name}", limit_train_batches=4)
    found["two"] = with_two_loaders()
    for step in (3, 6, 7):
        found[f"two step={step}"] = with_two_loaders(FOLDER / f"two/step={step}.ckpt")
    for trainer, run in (
        ("fabric", with_fabric),
        ("accelerate", with_accelerate),
        ("trainer", with_trainer),
    ):
        found[trainer] = run()
        dist.barrier()
        found |= {f"{trainer} step={step}": run(step) for step in (3, 6, 9)}
    found["scheduled"] = scheduled()
    found["sharing"]["Accelerate"] = accelerate_sharing_layers()
    return found


print(json.dumps(main()))
