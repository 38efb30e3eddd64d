"""What the results show, in plain words. Names stand between backticks."""

import math

from ..results.matrix import EQUILIBRIUM, UNIFORM, Game, Matrix
from ..results.record import BASELINE_RULE, NO_ATTACK, RECOMMENDED_RULE, Defense
from ..results.run import Outcome
from ..results.wording import count, listing, number, percent, points
from ..results.yardstick import Yardstick
from . import backdoor, root_knowledge

_DOUBTS = {
    "no_learning": "the model learns too little even with no attack",
    "weak_attacks": "the undefended mean won, so the attacks tried were too weak to tell",
    "uneven_classes": "the classes are too uneven for accuracy to show what an attack does",
    "loaded_trigger": "the trigger mostly works even on a model that was never attacked",
}


def name(defense: Defense) -> str:
    return f"`{defense.rule}`" if defense.kind == "rule" else f"the {defense.label}"


def attack_name(defense: Defense, attack: str) -> str:
    if attack in defense.tuned_attacks:
        return f"`{defense.tuned_attacks[attack]}` tuned to it"
    return "no attack at all" if attack == NO_ATTACK else f"`{attack}`"


def headline(outcome: Outcome) -> str:
    if defense := outcome.recommended:
        point, loss = outcome.point, outcome.point.yardstick.amount(outcome.reported.worst["impact"].iloc[0])
        if point.doubt:
            return f"Inconclusive: {_DOUBTS[point.doubt]}"
        if outcome.reported_success:
            success = points(outcome.reported_success.worst["success"].iloc[0])
            loss += f", and the backdoor's success was {success}%"
        if defense.kind == "strategy":
            holds = "" if point.verdict == "deploy" else "does not hold: it "
            return f"The saved strategy {holds}lost up to {loss}"
        if point.verdict == "nothing_holds":
            return f"Nothing holds: the least bad defence, {name(defense)}, lost {loss}"
        proviso = "" if defense.planning_attack in defense.attacks else " only if no attacker plans ahead"
        return f"Deploy {name(defense)}{proviso}"
    if outcome.game and outcome.record.command == "payoff":
        return f"Best on α: {_shares(outcome.game.support)}"
    return "No recommendation"


def finding(outcome: Outcome) -> list[str]:
    """What to deploy, what it cost, and how far that can be trusted."""
    if outcome.recommended:
        return [
            *_recommendation(outcome, outcome.recommended),
            *_rate_sentences(outcome),
            *root_knowledge.sentences(outcome),
            *_advice(outcome),
            *backdoor.advice(outcome),
        ]
    if outcome.matrix and outcome.game and outcome.record.command == "payoff":
        return [
            f"Its α is at most {number(outcome.game.equilibrium.value)} under the "
            f"{count(len(outcome.matrix.attacks), 'attack')} measured. This covers only the attacks tried.",
            "No defence was trained. α is a screen, and the mix that is best on α can lose more in "
            "training than a single rule: `byzgame run` trains them.",
        ]
    if outcome.matrix and not outcome.matrix.complete:
        return ["The α matrix is incomplete, so no game was solved and no defence is recommended."]
    if outcome.matrix and not outcome.game:
        return ["Every rule has an infinite α under some attack, so there is no game to solve."]
    return ["No defence finished all its training runs beside the baseline, so none can be judged."]


def _recommendation(outcome: Outcome, defense: Defense) -> list[str]:
    impact, reported, yardstick = outcome.impact, outcome.reported, outcome.point.yardstick
    worst, seeds = reported.worst.iloc[0], len(reported.seeds)
    noun = "fresh seed" if outcome.confirmation else "seed"
    low, high = yardstick.text(worst["low"]), yardstick.text(worst["high"])
    interval = f"95% interval {low} to {high}, {count(seeds, noun)}"
    planned = defense.planning_attack in defense.attacks
    subject = name(defense) if outcome.point.doubt else "it"
    opening = f"At worst {subject} cost" if planned else f"Under the attacks tried, {subject} cost up to"
    sentences = [
        f"{opening} {yardstick.test_amount(worst['impact'])} "
        f"({interval if seeds > 1 else f'one {noun}, so no interval'}), under "
        f"{attack_name(defense, worst['attack'])}. "
        f"FedAvg with no attack reached {yardstick.level(reported.baseline)}."
    ]
    if outcome.point.pilot and math.isfinite(ceiling := reported.ceiling(defense.rule)):
        sentences.append(
            "No number of seeds shows a failure that is too rare for them. Allowing for such failures, "
            f"the mean loss is at most {yardstick.amount(ceiling)}, with 95% confidence."
        )
    if rates := outcome.reported_success:
        sentences += backdoor.sentences(outcome, defense, attack_name(defense, rates.worst["attack"].iloc[0]))
    if defense.kind in ("weighted", "learning"):
        sentences.append(f"It is `{defense.rule}`.")
    elif defense.kind != "rule":
        sentences.append(f"Each round it draws from {_shares(defense.mix)}.")
    if rates:
        choice = backdoor.choice(outcome)
    elif len(impact.worst) < len(impact.standings) and outcome.point.margin:
        margin = yardstick.amount(outcome.point.margin)
        choice = (
            f"Of {len(impact.standings)} defences raced on validation data, no other could still beat its "
            f"worst case by {margin}. That took {outcome.rounds_trained:,} rounds of "
            f"training, where the full grid takes {outcome.rounds_exhaustive:,}."
        )
    else:
        choice = f"Of {len(impact.worst)} defences, it had the smallest worst-case loss on validation data."
    if len(impact.standings) > 1:
        if impact.rivals and not rates:
            rivals = listing(map(name, impact.rivals))
            choice += f" On test data, these seeds do not show it to be better than {rivals}."
        sentences.append(choice)
    tuned = "including" if planned else "which leave out"
    sentences.append(
        f"This covers only the attacks tried: it was trained against {count(worst['attacks'], 'attack')}, "
        f"{tuned} `lookahead`, which plans ahead against it. Another attack may do more harm."
    )
    return sentences


def _rate_sentences(outcome: Outcome) -> list[str]:
    rules, baseline = {each.rule for each in outcome.point.rate_trials}, outcome.point.rate_of(BASELINE_RULE)
    if len(rules) > 1:
        return [
            f"Each defence had its own learning rate, chosen on validation data: "
            f"{outcome.learning_rate:g} for this one, and {baseline:g} for FedAvg with no attack."
        ]
    return (
        [f"The learning rate, {baseline:g}, was chosen on validation data with no attack."] if rules else []
    )


def _advice(outcome: Outcome) -> list[str]:
    """What would help, where there is nothing to deploy."""
    point, yardstick = outcome.point, outcome.point.yardstick
    guesser = "Always guessing the commonest class" if yardstick.name == "accuracy" else "A guess"
    guess = f"{guesser} scores {yardstick.level(point.guess or 0)}"
    if point.doubt == "uneven_classes":
        return [
            f"{guess}, so a model that never finds a rare sample would lose at most "
            f"{yardstick.amount(max(outcome.learnt, 0))} and count as holding. Run the study again with a "
            "metric that weighs the rare classes."
        ]
    if point.doubt == "no_learning":
        return [
            f"{guess}, so an attack has little to take away. Train for more rounds, change the learning rate "
            "or the model, or check the labels."
        ]
    if point.doubt == "weak_attacks":
        return ["The mean is no defence. Add attackers or stronger attacks, and run the study again."]
    if point.verdict == "nothing_holds" and outcome.reported.worst["impact"].iloc[0] > point.acceptable_loss:
        limit = point.acceptable_loss
        accepted = f"{limit:g} points" if yardstick.in_points else yardstick.amount(limit)
        return [
            f"{'Its loss' if point.backdoor else 'That'} is over the {accepted} that the study accepts "
            "(`feedback.acceptable_loss`). It would help to admit fewer attackers, or to give the server "
            "more clean data (`data.root_samples`). Then try the rules that use it, such as "
            f"`{RECOMMENDED_RULE}`, and compare them with `ls_root(alpha_b=0)`, which trains on that data "
            "alone."
        ]
    return []


def _shares(mix: dict[str, float]) -> str:
    if len(mix) == 1:
        return f"`{next(iter(mix))}`"
    return listing(f"`{rule}` ({percent(mix[rule])})" for rule in sorted(mix, key=lambda rule: -mix[rule]))


def game_notes(outcome: Outcome, game: Game) -> list[str]:
    value, static = game.equilibrium.value, game.white_box(game.static_rule)
    if len(game.support) == 1:
        notes = [
            f"The equilibrium is pure: {_shares(game.support)} alone holds α to {number(value)}, "
            "and no mix does better."
        ]
    else:
        notes = [
            f"The equilibrium draws {_shares(game.support)}. It holds α to {number(value)}, "
            f"where the best single rule, `{game.static_rule}`, allows {number(static)}."
        ]
    if not game.equilibrium.unique:
        notes.append("Other mixes are equally good. This is the most evenly spread one.")
    if UNIFORM in game.mixes:
        uniform = game.white_box(UNIFORM)
        verdict = "loses to" if uniform > static and not math.isclose(uniform, static) else "is no worse than"
        notes.append(
            f"Uniform mixing {verdict} the best static rule: an attacker who knows the mix reaches "
            f"α = {number(uniform)}, against {number(static)} for `{game.static_rule}`."
        )
    notes.append(
        "At the equilibrium, keeping the mix secret gains nothing against an attacker who knows this table."
    )
    return [*notes, _secrecy_note(game), *_closing_notes(outcome, game), _diagonal_note(outcome, game)]


def _secrecy_note(game: Game) -> str:
    lasts = listing(
        f"{'over 200 rounds' if rounds is None else count(rounds, 'round')} against "
        + (f"the {defense}" if defense in game.mixes else f"`{defense}`")
        for defense, rounds in game.secrecy.items()
    )
    return (
        "An attacker who has this table, and works out each round's rule from the broadcast models, "
        f"gains 90% of what knowing the defence is worth after {lasts}."
    )


def _closing_notes(outcome: Outcome, game: Game) -> list[str]:
    matrix = outcome.matrix
    if matrix is None or matrix.responses.empty:
        return ["The attacker's best response to the equilibrium was not searched for."]
    first, added = matrix.responses.iloc[0], len(matrix.attacks) - len(outcome.point.attacks)
    if not added:
        return ["The game is closed: `she` tuned to the equilibrium gains under 1% over the listed attacks."]
    short = 1 - first["promised"] / first["reached"]
    ending = (
        "One more gained under 1%, so the game is closed."
        if matrix.closed
        else "The game is not closed yet: raise `payoff.best_responses`."
    )
    return [
        f"The listed attacks understated the damage by {percent(short)}: they promised α = "
        f"{number(first['promised'])} for their equilibrium, and `she` tuned to it reached "
        f"{number(first['reached'])}. With {count(added, 'best response')} added to the matrix, the value is "
        f"{number(game.equilibrium.value)}. {ending}"
    ]


def _diagonal_note(outcome: Outcome, game: Game) -> str:
    assumption = "The black-box paper assumes that a rule suffers most from an attack tuned to it"
    tested = sum(bool(column.tuned_attacks) for column in outcome.point.columns)
    if not tested:
        return f"{assumption}. No listed rule has such an attack, so this diagonal assumption is untested."
    if not game.diagonal_violations:
        return f"{assumption}. This diagonal assumption holds for the {count(tested, 'rule')} tested."
    cases = listing(
        f"`{rule}` (`{attack}` reaches {number(alpha)}, the tuned attack {number(tuned)})"
        for rule, attack, alpha, tuned in game.diagonal_violations
    )
    return f"{assumption}. This diagonal assumption fails for {cases}."


def harm_notes(matrix: Matrix, game: Game) -> list[str]:
    value, static = number(game.equilibrium.value), number(game.white_box(game.static_rule))
    if len(game.support) == 1:
        notes = [f"The equilibrium is pure: {_shares(game.support)} alone holds the harm to {value}."]
    else:
        notes = [
            f"The equilibrium draws {_shares(game.support)}. It holds the harm to {value}, where the best "
            f"single rule, `{game.static_rule}`, allows {static}."
        ]
    added = count(len(matrix.attacks) - len(matrix.listed), "best response")
    if matrix.closed:
        notes.append(
            f"With {added} added, `lookahead` tuned to the equilibrium gains under 1%: the game is closed."
        )
    else:
        notes.append(f"With {added} added, the game is not closed yet: raise `payoff.best_responses`.")
    return notes


def theorem_note(game: Game) -> str:
    table = game.theorem[EQUILIBRIUM]
    sufficient, robust = (int((table[share] == 1).sum()) for share in ("share_sufficient", "share_robust"))
    note = (
        f"For the α-equilibrium, the theorem's condition holds in every measured round against "
        f"{sufficient} of {count(len(table), 'attack')}, and the exact condition against {robust}."
    )
    if (chance := table["chance_broken"].max()) > 0:
        attack = table["chance_broken"].idxmax()
        note += f" The chance of drawing a broken rule is highest under `{attack}`, at {percent(chance)}."
    return note


def _diverged_score(yardstick: Yardstick) -> str:
    level = "chance accuracy" if yardstick.name == "accuracy" else yardstick.level(yardstick.wrecked or 0)
    worse = "" if yardstick.wrecked is None else ", and so does any run that is worse"
    return f"A diverged run counts at {level}{worse}."


def training_notes(outcome: Outcome) -> list[str]:
    runs = outcome.trainings
    rounds = int(runs["diverged_at"].fillna(outcome.point.setting["rounds"]).sum())
    over, dropped = int(runs["rounds_over_f"].sum()), int(runs["dropped_updates"].sum())
    notes = [
        f"{runs['diverged_at'].count()} of {count(len(runs), 'training run')} diverged. "
        + _diverged_score(outcome.point.yardstick),
        f"{over:,} of {count(rounds, 'round')} had more attackers than the rules were told to expect "
        f"(h > f = {outcome.point.setting['f']}).",
    ]
    if dropped:
        notes.append(f"The server dropped {count(dropped, 'update')} with NaN or infinity.")
    return notes
