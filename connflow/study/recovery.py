"""How much of a simulation's truth a study found."""

import numpy as np

from connflow.methods.simtb_states import state_agreement, states_at
from connflow.methods.simulation import Simulation
from connflow.study.ledger import Ledger


def edges_found(ledger: Ledger, simulation: Simulation) -> list[str]:
    """A sentence on the planted edges, if the group test was done."""
    planted = {frozenset(edge) for edge in simulation.planted_edges()[["source", "target"]].to_numpy()}
    for record in ledger.records.values():
        if record.kind == "test" and record.status == "ok":
            results = record.load(ledger.root)[0].to_frame()
            found = {frozenset(edge) for edge in results.index[results["p_fwe"] <= 0.05]}
            hits = len(found & planted)
            return [f"Found {hits} of the {len(planted)} planted edges at FWE 0.05, and {len(found) - hits} others."]
    return []


def states_found(ledger: Ledger, simulation: Simulation) -> list[str]:
    """A sentence on the states, if any run's were estimated."""
    people, found, true = simulation.participants(), [], []
    numbers = {subject: number for number, subject in enumerate(people["participant_id"])}
    for record in ledger.records.values():
        if record.kind == "state_run" and record.status == "ok":
            sequence, number = record.load(ledger.root, "sequence")[0], numbers[f"sub-{record.entities['sub']}"]
            present = np.isfinite(sequence["state"])
            found.append(sequence["state"][present])
            true.append(
                states_at(simulation.states(number), sequence["time"][present], people["repetition_time"][number])
            )
    if not (count := sum(map(len, found))):
        return []
    share = state_agreement(np.concatenate(found), np.concatenate(true))
    return [f"Found the true one of {simulation.n_states} planted states in {share:.0%} of {count:,} windows."]
