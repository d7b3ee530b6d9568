"""The kinds of detector. This is the only package that knows how they differ."""

from anomcli.config import ModelConfig
from anomcli.model.detectors.protocol import Detector


def get_detector_class(config: ModelConfig) -> type[Detector]:
    """Import only the detector that `config` selects, which keeps start-up short."""
    if config.adaptive:
        from anomcli.model.detectors.adaptive import AdaptiveDetector

        return AdaptiveDetector
    if config.smooth:
        from anomcli.model.detectors.smoothed import SmoothedDetector

        return SmoothedDetector
    from anomcli.model.detectors.gaussian import GaussianDetector

    return GaussianDetector
