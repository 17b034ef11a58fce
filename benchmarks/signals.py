"""MLPerf Tiny's keyword spotter against its int8 build, on features of real speech."""

from benchmarks.published import data_dir
from benchmarks.scorecard import Scorecard, main


def keywords(card: Scorecard) -> None:
    folder, seeds = data_dir() / "models" / "mlperf_tiny", data_dir() / "speech" / "mfcc_49x10.npz"
    models = [folder / "kws_ref_model", folder / "kws_ref_model.tflite"]
    guided = card.generate(models, seeds, constraints="noise")
    # Each of random's tries asks both models, and it stops on a seed once that has a finding.
    tries = max(guided.manifest.calls // (2 * guided.summary.agreed), 1)
    while True:
        random = card.generate(
            models, seeds, constraints="noise", strategy="random", max_iterations=tries
        )
        if random.manifest.calls >= guided.manifest.calls:
            break
        tries += tries // 4 + 1
    card.note(f"{guided.summary.agreed} agreed seeds, {next(iter(guided.summary.constraints))}")
    card.note(f"guided: {guided.manifest.calls:,} calls")
    card.note(f"random: {random.manifest.calls:,} calls, yield {random.summary.rate:.1%}")
    card.check("yield", guided.summary.rate, ">=", 0.8)
    card.check("yield over random's", guided.summary.rate / random.summary.rate, ">=", 3)


if __name__ == "__main__":
    main(keywords)
