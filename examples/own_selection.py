"""A selection rule: invite the devices that have waited longest, but pass over those that keep missing their rounds.

sidelink run phones --set selection.policy=own_selection:TakeTurns
"""

import sidelink


class TakeTurns(sidelink.SelectionRule):
    def select(self, candidates, count, round_, rng, state):
        def claim(candidate):
            history = candidate.history
            reliability = (1 + history.invitations - history.misses) / (1 + history.invitations)
            return (round_ - history.last_round) * reliability + rng.random()

        return sorted(candidates, key=claim, reverse=True)[:count]
