"""`tiller/GridWorld-v0`."""

from typing import TYPE_CHECKING

from tiller.gridworld.grid import Grid

if TYPE_CHECKING:
    from tiller.agents.envs.hooks import EnvHooks


class GridWorld(Grid):
    """A grid that also offers Tiller its solver, its simulated teacher and its pictures."""

    def tiller_hooks(self) -> "EnvHooks":
        from tiller.gridworld.hooks import GridHooks  # plain Gymnasium users need none of it

        return GridHooks(self)
