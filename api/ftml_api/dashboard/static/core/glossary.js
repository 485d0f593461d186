// What the methods, metrics and notes mean, in plain words. A test holds it to the built-in ones.

const METHODS = {
  regret: {
    auto: "Learns what tasks have in common and how much they differ, then fits each task with both in mind. It has nothing to tune, and is the one to predict with.",
    pooled: "One model for all tasks, as if there were no differences between them.",
    fal: "Starts each task from the average of the best fits of earlier tasks, with a step size that suits how far apart those lie.",
    fli_last: "Like fal, but cheaper: it averages where the learner ended each task, in place of the task's best fit.",
    fli_average: "Like fal, but cheaper: it averages the learner's mean position in each task, in place of the task's best fit.",
    strawman: "Starts each task from the best fit of the one task before. A baseline.",
    single_task: "Learns each task from nothing, and carries nothing over. A method that gains from other tasks must beat it.",
    omniscient: "Is told in advance the average of all tasks' best fits, and starts there. No real method knows that, so it is a mark to aim for.",
    frozen: "Never learns: it always plays the centre of the domain. It shows what doing nothing costs.",
    frozen_omniscient: "Always plays the average of all tasks' best fits, which it is told in advance. It shows whether learning within a task helps at all.",
    maml: "Learns a starting point from which one gradient step does well on a task.",
    aruba: "Learns both a starting point and how large a step to take in each direction.",
  },
  fewshot: {
    reptile: "Trains on a task for a few steps, then moves the starting network towards the result.",
    aruba: "Like reptile, and it also learns a learning rate for each parameter.",
    fmrl: "Starts from the average of the networks that earlier tasks ended with, at a rate that suits how far apart those lie.",
    maml: "Learns a starting network by differentiating through the steps that adapt it to a task.",
    meta_sgd: "Like maml, and it also learns a learning rate for each parameter.",
    anil: "Like maml, but only the last layer adapts to a task.",
    protonet: "Learns an embedding, and gives an example the class whose average it lies nearest to. It takes no steps on a new task.",
    finetune: "Trains one network on all the training data, then tunes it on a new task. A baseline with no meta-learning.",
    scratch: "Learns each task from a random network, and carries nothing over. Meta-learning must beat it.",
  },
};

// What is scored on held-out tasks, after `test_` or `validation_`.
const SCORES = {
  accuracy: "The share of examples given the right class",
  rmse: "The typical size of an error, in the target's own units",
  mse: "The mean squared error",
  loss: "The mean loss of an example",
  risk: "The mean of each task's own mean loss",
  regret: "The loss beyond that of each task's best fit in hindsight",
};
const HELD_OUT = {
  test: "on tasks that training never saw",
  validation: "on the tasks that are set aside for choosing settings",
};

const METRICS = {
  task_averaged_regret: "Regret is the loss that a method ran up while learning a task, beyond that of the task's best fit in hindsight. This is its mean over the tasks so far, and it falls when earlier tasks help with later ones.",
  regret: "The loss that a method ran up while learning one task, beyond that of the task's best fit in hindsight.",
  regret_bound: "The most regret that the theory allows in one task.",
  mean_regret_bound: "The most regret that the theory allows in a task, averaged over tasks.",
  upper_bound: "The most task-averaged regret that the theory allows this method (Theorem 1).",
  lower_bound: "The task-averaged regret that the adversary can force on any method (Theorem 1).",
  test_risk_bound: "The most test risk that the theory allows (Theorem 3). It is usually far above the measured one.",
  excess_risk_bound: "The most that the theory allows the test risk to exceed that of each task's best fit (Theorem 3).",
  guess: "The method's estimate of how far a task's best fit lies from its starting point. It sets the step size.",
  doublings: "How often the method had to raise its estimate of how far apart tasks lie.",
  step_size: "How far the learner moves for each example of a task.",
  distance: "How far the starting point lay from the task's fit. It falls as a good start is learned.",
  target_error: "How far the cheap stand-in for a task's best fit lay from the true one.",
  mean_target_error: "How far the cheap stand-in for a task's best fit lay from the true one, averaged over tasks.",
  quadratic_growth: "How sharply a task's loss rises away from its best fit. The sharper, the better a cheap stand-in for that fit does (Theorem 2).",
  mean_quadratic_growth: "How sharply a task's loss rises away from its best fit, averaged over tasks (Theorem 2).",
  diameter: "The greatest distance between two tasks' best fits, D*. The smaller it is, the more there is to carry over.",
  lipschitz: "The bound G on the size of a gradient, from which step sizes follow.",
  train_loss: "The loss on the training tasks, as training goes on.",
  transductive: "1 if an episode's examples were predicted together, so that they could inform each other, and else 0.",
};

const COLUMNS = {
  Rank: "The order by the first metric. A method with a failed or missing seed has none.",
  Seeds: "How often the method was run, each time with another random draw or order of the tasks. The ± covers what that changes.",
  Failed: "Seeds that ended in an error. They are left out of the mean.",
  Effect: "How the prediction changes with one more unit of this term, in a typical task.",
  "95% interval": "How well the data pin the effect down. If it holds 0, even its direction is in doubt.",
  "Between tasks": "How much the effect differs from task to task, as a standard deviation.",
  Difference: "This experiment's mean minus the other's.",
  Pairs: "The seeds at which both sides succeeded. A seed gives both the same tasks, which makes a difference far more precise.",
  Verdict: "Better or worse if the 95% interval of the difference leaves out 0, identical if no seed differs, and else unclear.",
};

const NOTES = [
  [/Theorem 1.*not apply/, "The measured regret stands; only the theory's ceiling for it is left out."],
  [/Theorem 3/, "This concerns the theory's ceiling on the test risk, and not the measured errors."],
  [/diameter D\*/, "D* is the greatest distance between two tasks' best fits: the smaller, the more alike they are."],
  [/raised its guess/, "The guess is a method's estimate of that."],
  [/Told in advance/, "A learner that met its tasks one by one in real use would not know this."],
  [/\bG\b/, "G bounds the size of a gradient, and sets the step size."],
  [/: Transductive|^Transductive/, "That tends to raise the accuracy, so compare it only with results of the same mode."],
  [/Not transductive/, "This is the stricter mode: no test example helps with another."],
];

const entry = (entries, name) => (Object.hasOwn(entries, name) ? entries[name] : undefined);

export const meaningOfMethod = (kind, type) => entry(METHODS[kind], type);

export function meaningOfMetric(name) {
  const [, tasks, score, interval] = name.match(/^(test|validation)_([a-z]+)(_ci)?$/) ?? [];
  if (interval) return "Half the width of one run's own 95% interval, over its test episodes.";
  if (entry(SCORES, score)) return `${SCORES[score]}, ${HELD_OUT[tasks]}.`;
  return entry(METRICS, name);
}

export const meaningOfColumn = (title) => entry(COLUMNS, title);

export const meaningOfNote = (note) =>
  NOTES.flatMap(([pattern, meaning]) => (pattern.test(note) ? meaning : [])).join(" ");
