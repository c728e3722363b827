"""Detect that a recipe's embeddings have collapsed."""

from torch import Tensor


class CollapseCheck:
    """Checks one training epoch for collapsed embeddings. Only `problem` synchronises."""

    def __init__(self) -> None:
        self._is_alive: Tensor | bool = False  # for each unit
        self._class_sizes: Tensor | int = 0

    def add(self, embeddings: Tensor, shares: Tensor) -> None:
        varies = embeddings.amax(dim=0) - embeddings.amin(dim=0) > 1e-4 * embeddings.abs().max()
        self._is_alive = self._is_alive | varies | (len(embeddings) == 1)
        self._class_sizes = self._class_sizes + shares.sum(dim=0)

    def problem(self, accuracy: float) -> str:
        """Return a warning if most units never varied and the accuracy is a constant answer's."""
        if not (isinstance(self._is_alive, Tensor) and isinstance(self._class_sizes, Tensor)):
            return ""
        dead = int((~self._is_alive).sum())
        units = len(self._is_alive)
        chance = float(self._class_sizes.max() / self._class_sizes.sum())
        if 2 * dead < units or accuracy > chance + 0.05:
            return ""
        return (
            f"The embedding has collapsed: {dead} of its {units} units did not vary in a whole "
            f"epoch, and the training accuracy is {accuracy:.0%}. Start again in another "
            "output_folder, without --scale and --weight, or with a lower learning rate."
        )
