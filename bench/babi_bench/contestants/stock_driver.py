"""What a stock contestant's worker opens for each trial."""

from pathlib import Path
from typing import TYPE_CHECKING

from babi_bench.contestants.backend import Ask, Backend
from babi_bench.contestants.messages import TrialSetup
from babi_bench.contestants.stock import StockSession, certificates_on_demand
from babi_common.session.store import new_id

if TYPE_CHECKING:
    from babi_bench.contestants.stock_workflow import StockWorkflow


class Stock(Backend):
    _session: "StockSession | StockWorkflow | None" = None

    async def conversation(self, trial: TrialSetup) -> Ask:
        runner, settings = self.runner, trial.settings
        if self._session:
            await self._session.close()
        if trial.flow:
            from babi_bench.contestants.stock_workflow import StockWorkflow
            from babi_common.flows.loading import load_flow

            self._session = StockWorkflow(runner, settings, load_flow(Path(trial.flow), settings))
        else:
            self._session = StockSession(runner, settings, settings.backend, new_id())
        with certificates_on_demand():
            await self._session.prepare()
        return self._session.run
