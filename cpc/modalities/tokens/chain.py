"""A model of tokens as a distribution over sequences: p(x | c) is proportional to p(x) exp(score)."""

from functools import cached_property

import torch
from torch import Tensor

from cpc.modalities.surprise import Start
from cpc.objective.infonce import InfoNCE
from encoders.errors import InputError
from encoders.models.tokens import TokenModel
from encoders.networks.token_encoders import TokenEncoder

# Of sequences that are enumerated, and of their probabilities with one more token.
MOST_STATES, MOST_PROBABILITIES = 1 << 14, 1 << 27
LONGEST_ENUMERATED, NUMBERS_AT_ONCE = 8, 1 << 22
TOLERANCE, MOST_ITERATIONS = 1e-13, 100_000


class TokenChain:
    """Turns a model and its scorers into the probabilities of the next token."""

    def __init__(self, model: TokenModel, head: InfoNCE) -> None:
        if model.by_sentence or head.steps[0] != 1:
            raise InputError(
                "Probabilities need a model that predicts the very next token: --encoder token "
                "--first-step 1."
            )
        self.model, self.head, self.size = model, head, model.size
        self.order: int | None = model.context.field
        """How many tokens the next one depends on; None for all."""
        counts = (
            model.encoder.counts.cpu() if isinstance(model.encoder, TokenEncoder) else torch.ones(self.size)
        )
        counts = counts.double().clamp_min(0.5)  # Even a token that training never met must be possible.
        self.log_marginal = (counts / counts.sum()).log()

    @torch.no_grad()
    def next_log_probabilities(self, context: Tensor, seen: Tensor) -> Tensor:
        """Map contexts (n, dim) to log probabilities (n, tokens).

        `seen` counts a lexinvariant model's symbols so far.
        """
        size = max(self.size, int(seen.max()) + 1) if self.model.is_lexinvariant else self.size
        numbers = torch.arange(size)
        keys = self.head.keys(self.model.encoder(self.model.placed(numbers)[None, :, None])[0].cpu())
        queries = self.head.comparable(self.head.scorers(context)[:, : self.head.key_dim])
        logits = (queries @ keys.T).double() / self.head.temperature
        if not self.model.is_lexinvariant:
            return (logits + self.log_marginal).log_softmax(1)
        is_candidate = numbers < seen.clamp_min(self.size)[:, None]
        chances, is_new = logits.masked_fill(~is_candidate, -torch.inf).softmax(1), numbers >= seen[:, None]
        # Symbols that have not occurred are interchangeable, so they share their chances evenly.
        each = (chances * is_new).sum(1, keepdim=True) / (is_candidate & is_new).sum(
            1, keepdim=True
        ).clamp_min(1)
        # One more than the alphabet holds is outside the model. It is given the chance of the least likely.
        least = chances.masked_fill(~is_candidate, 1).amin(1, keepdim=True)
        return torch.where(is_candidate, torch.where(is_new, each, chances), least).log()

    def transitions(self, length: int) -> Tensor:
        """Give the next token's chances after each sequence, in numerical order: (size ** length, size)."""
        states = (
            torch.arange(self.size**length)[:, None]
            // self.size ** torch.arange(length - 1, -1, -1)
            % self.size
        )
        found = []
        for part in states.split(max(1, NUMBERS_AT_ONCE // max(self.size, length * self.model.context_dim))):
            x, lengths = self.model.checked(part), torch.full((len(part),), length)
            context, seen = self.model.features(x, lengths, "context")[:, -1], x.amax((1, 2)) + 1
            chances = self.next_log_probabilities(context, seen).exp()
            if self.model.is_lexinvariant:  # From the order of appearance back to names.
                places = seen[:, None].repeat(1, self.size).scatter_(1, part, x[..., 0])
                chances = chances.gather(1, places)
            found.append(chances)
        return torch.cat(found)

    def can_enumerate(self, length: int) -> bool:
        """Say whether all sequences of this length fit in memory."""
        return self.size**length <= MOST_STATES and self.size ** (length + 1) <= MOST_PROBABILITIES

    @cached_property
    def stationary(self) -> Tensor:
        """This is the distribution q of the first `order` tokens for which qP = q."""
        if self.order is None or self.model.is_lexinvariant or not self.can_enumerate(self.order):
            raise InputError(
                "A stationary start needs a vocabulary, and a transformer context whose field can be "
                f"enumerated: the number of tokens to the power of the field may be {MOST_STATES:,}. Train "
                "with --context transformer --context-layers 1 and a short --attention-window."
            )
        steps = self.transitions(self.order)
        start = torch.full((len(steps),), 1 / len(steps), dtype=torch.float64)
        for _ in range(MOST_ITERATIONS):
            # Half of it stays put, so that a chain that goes round in circles settles too.
            before, start = start, (start + (start[:, None] * steps).view(self.size, -1).sum(0)) / 2
            if (start - before).abs().sum() < TOLERANCE:
                return start
        raise InputError("The model's chain mixes too slowly to find its stationary distribution.")

    def stationarity_gap(self, start: Start = "marginal") -> tuple[float, int] | None:
        """Give the total variation between p(x2..xn) summed over x1 and p(x2..xn) itself, and that n."""
        from_stationary = start == "stationary"
        most = self.order if from_stationary else min(self.order or LONGEST_ENUMERATED, LONGEST_ENUMERATED)
        length = max((n for n in range(1, (most or 0) + 1) if self.can_enumerate(n)), default=0)
        if from_stationary:
            shorter = self.stationary
        elif length:
            shorter = self._log_first(start).exp()
            for each in range(1, length):
                shorter = (shorter[:, None] * self.transitions(each)).flatten()
        else:
            return None
        longer = self.transitions(length).mul_(shorter[:, None])
        return float((longer.view(self.size, -1).sum(0) - shorter).abs().sum() / 2), length + 1

    def _log_first(self, start: Start) -> Tensor:
        return (
            self.log_marginal if start == "marginal" else torch.zeros_like(self.log_marginal).log_softmax(0)
        )

    def opening(self, tokens: Tensor, start: Start) -> Tensor:
        """Give the log probabilities of the first tokens, each given those before it.

        The model predicts the rest.
        """
        if start != "stationary":
            return self._log_first(start)[tokens[:1]]
        joint, found = self.stationary, []
        for token in tokens[: self.order]:
            rows = joint.view(self.size, -1)
            found.append((rows[token].sum() / rows.sum()).log())
            joint = rows[token]
        return torch.stack(found)
