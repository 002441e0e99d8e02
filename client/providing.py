"""Fetches and packs a model before a private service starts, so that the user sees what it takes and how far it is."""

from collections import Counter

from promptmill.client.reporting import Reporter
from promptmill.core.settings import Settings
from promptmill.core.sizes import size_text
from promptmill.models.packed_folder import has_been_packed
from promptmill.models.progress import Phase, watched_by


def provide_model(settings: Settings, reporter: Reporter) -> None:
    """Raises SetupError if the model cannot fit this machine, and ModelError if it cannot be used."""
    from promptmill.models.source import resolve_model

    source = resolve_model(settings.model, settings.revision, settings.cache_dir, settings.adapter)
    if has_been_packed(settings.cache_dir, source.identity, settings.precision):
        return
    from promptmill.launcher.needs import check_needs, describe_needs  # these import NumPy
    from promptmill.models.encoders.recognition import is_encoder
    from promptmill.worker.engine.encoding.loading import load_encoder_engine
    from promptmill.worker.engine.loading import open_model, pack_weights

    needs = check_needs(source, settings)
    if not (needs.fetch_bytes or needs.packed_bytes):
        return
    reporter.say(describe_needs(needs, settings))
    total_bytes, done_bytes = {"fetching": needs.fetch_bytes, "packing": needs.packed_bytes}, Counter[Phase]()

    def count(phase: Phase, size_bytes: int) -> None:
        done_bytes[phase] += size_bytes
        done, total = done_bytes[phase], max(total_bytes[phase], done_bytes[phase], 1)
        show(0, 0, f"{phase} the model: {done / total:.0%} of {size_text(total)}")

    with reporter.progress() as show, watched_by(count):
        if not settings.model_class and is_encoder(source):
            load_encoder_engine(source, settings.replace(threads=1, lock_memory=False))
            return
        if needs.packed_bytes:
            open_model(settings)  # a setting that is not implemented shows before the weights are fetched
        for file in needs.files:
            source.path(file)
        if needs.packed_bytes and needs.has_room_to_pack and settings.stages == 1:  # stages pack their own parts
            pack_weights(settings)
