"""The wiring of `Features`: pixels to a model, and its outputs to a store."""

import numpy as np
import torch

from ..._arrays import Ints
from ..._features import Features
from ..._images.choose import DecoderName
from ..._kernels.devices.choose import device_at, find_device
from ..._kernels.devices.device import HOST, Device
from ..._loader.passes import one_tensor
from ..._pixels import Pixels, row_format
from ..build import Pipeline
from ..gatherer import Gatherer
from ..store import Store
from ..tiers.spill import SpillTier
from .encoder import Encoder
from .producer import EncodingProducer
from .upfront import current_generation, encode_all, spread, taking_turns


def gatherer_for(
    pipeline: Pipeline,
    wanted: Pixels | Features,
    records: Ints,
    device: Device,
    decoder: DecoderName = "auto",
    needed: int = 0,
) -> Gatherer:
    """A gatherer of these records. For features, all of them are encoded when it returns."""
    if isinstance(wanted, Pixels):
        return pipeline.gatherer(wanted, device, decoder, needed=needed)
    records = np.unique(records)
    encoder = Encoder(wanted, device.torch_device)
    images = _images_for(pipeline, encoder, device, decoder)
    producer = EncodingProducer(encoder, images, spread(records), pipeline.source.describe)
    row_type, threads = producer.row_type, pipeline.threads
    # A store holds its producer and so the model, whose id therefore stays its own.
    identity = (producer.fingerprint, encoder.is_known or id(wanted.model))
    key = (device, images.store.producer.name, row_type, identity)

    def on_disk(generation: int) -> Store:
        return Store(producer, pipeline.disk_tiers(producer, generation=str(generation)), None)

    def kept_in(generation: int) -> Gatherer:
        if store := pipeline.feature_stores.get((key, generation)):
            return Gatherer(store, row_type, device, threads)
        return Gatherer(on_disk(generation), row_type, HOST, threads)

    table = pipeline.source.table
    everything = np.concatenate([records, np.setdiff1d(table.records, records)])
    # The first to find a generation empty leaves rows there before another looks. Processes that
    # start together, with models that differ unseen, would otherwise mix their rows.
    with taking_turns(on_disk(0), claim=len(table)):
        generation = current_generation(kept_in, producer, everything)
        if not (store := pipeline.feature_stores.get((key, generation))):
            tiers = [
                *pipeline.memory_tiers(producer, device, needed),
                *on_disk(generation).tiers,
                SpillTier(row_type.nbytes, len(table)),
            ]
            store = pipeline.feature_stores[key, generation] = Store(producer, tiers, None)
        store.producer = producer
        store.counts.update(images.store.counts)
        images.store.counts = store.counts
        if len(unkept := store.load(producer.samples)):
            store.fill(unkept)
    pipeline.keep_for_later(store)
    encode_all(store, producer, records)
    producer.is_watched = True
    return Gatherer(store, row_type, device, threads)


def features_on_host(pipeline: Pipeline, features: Features, records: Ints) -> torch.Tensor:
    """From the store that a loader with these features uses."""
    device, decoder = pipeline.wanted_on.get(features, (None, "auto"))
    pipeline.require(features.pixels, decoder)
    gatherer = gatherer_for(pipeline, features, records, device_at(find_device(device)), decoder)
    return one_tensor(gatherer, records).cpu()


def _images_for(
    pipeline: Pipeline, encoder: Encoder, device: Device, decoder: DecoderName
) -> Gatherer:
    """Each image is needed once, so none is kept."""
    pixels = encoder.features.pixels
    producer = pipeline.producer(row_format(pixels), decoder, device.torch_device)
    is_ours = encoder.device.type == device.torch_device.type
    where = device_at(encoder.device) if is_ours else HOST
    store = Store(producer, [], pipeline.workers)
    return Gatherer(store, pipeline.output(pixels, producer), where, pipeline.threads)
