"""Draw the figures of the manual, except those of ``examples/``. Chinese needs a Chinese font."""

from pathlib import Path

import pymc as pm

import pymc_mh_teach as mh

DIRECTORY = Path(__file__).parent

mh.plot_iteration(mh.tour(7, start=3, rng=1), 7).savefig(DIRECTORY / "iteration.png", dpi=100)
mh.plot_tour(mh.tour(1000, sigma=1.5, rng=1)).savefig(DIRECTORY / "tour.png", dpi=90)

with mh.normal_normal():
    step = mh.MetropolisHastings(sigma=0.01, adapt=True)
    idata = pm.sample(step=step, chains=4, cores=1, discard_tuned_samples=False, random_seed=1)
mh.plot_acceptance(idata).savefig(DIRECTORY / "acceptance.png", dpi=80)

with pm.Model():
    pm.Normal("b", pm.Normal("a") ** 2, 0.5)
    scene = mh.animate_samplers(frames=12, rng=1).scene
scene.update(scene.iterations.size)
scene.figure.savefig(DIRECTORY / "samplers.png", dpi=100)

for language, suffix in {"en": "", "zh": ".zh"}.items():
    mh.set_language(language)
    animation = mh.animate(mh.tour(3000, start=3, rng=1), frames=20, fps=1)
    animation.save(DIRECTORY / f"tour{suffix}.gif", dpi=70)
    mh.plot_efficiency(rng=1).savefig(DIRECTORY / f"efficiency{suffix}.png", dpi=80)
