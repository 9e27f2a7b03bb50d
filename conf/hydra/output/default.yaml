# @package hydra
run:
  dir: outputs/${rlx_slug:${oc.select:hydra.runtime.choices.env,${env.id}}}/${rlx_slug:${oc.select:hydra.runtime.choices.algo,${oc.select:algo.name,agent}}}/${rlx_stamp:}
sweep:
  dir: outputs/sweeps/${rlx_stamp:}
  subdir: ${hydra.job.num}
output_subdir: null
