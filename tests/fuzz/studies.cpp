// The assignments of --set, a job's [sweep] table, study.json and sweep.json.

#include "actors/job/config/sweep.hpp"
#include "actors/job/folder/part_list.hpp"
#include "actors/job/study/sweep_plan.hpp"
#include "tests/fuzz/target.hpp"

namespace weft::fuzz {
namespace {

const std::string job_text = R"(seed = 1
model.layers = [{ type = "linear", out = 2 }, { type = "relu" }]
federation = { strategy = "fedadam", rounds = 2 }
)";

Seeds study_seeds() {
  return {
      byte(0) + "model.layers[-1].\"a.b\" = [1, 2.5, { type = 'x' }]",
      byte(0) + "federation.strategy.lr=bare text",
      byte(1) + "model.layers[0]",
      byte(2) + R"([sweep]
seeds = [0, 3]
grid."model.layers[0].out" = [2, 4]
variants.a = { federation.strategy = { type = "fedavg" }, unset = ["federation.rounds"] }
)",
      byte(3) + R"({"weft_study": 1, "kind": "folds", "parts": ["folds/1"], "discarded": ["."]})",
      byte(4) + R"({"weft_sweep": 1, "keys": ["k"], "best_metric": "loss", "same_rows": "",
"notes": [], "failures": [], "settings": [["seed", "1"]], "rows": [{"name": "", "variant": "",
"values": ["1"], "rounds": 2, "folds": 0, "has_baselines": false,
"runs": [{"name": "seed 0", "folder": "runs/job/seed-0", "failure": ""}]}]})"};
}

bool read_study(std::string_view input) {
  const unsigned kind = take_byte(input) % 5;
  const std::vector<std::string> flags{std::string(input)};
  if (kind == 4) {
    const job::SweepPlan plan = job::parse_sweep_plan(input);
    for (const job::SweepPlan::Row& row : plan.rows) {
      require(row.values.size() == plan.keys.size(), "a combination has a value for each key");
    }
  } else if (kind == 3) {
    for (const std::string& part : job::parse_part_record(input).parts) {
      const std::filesystem::path folder = (std::filesystem::path("top") / part).lexically_normal();
      require(folder.native().starts_with("top/"), "a part is below its study's folder");
    }
  } else if (kind == 2) {
    const job::Sweep sweep = job::read_sweep(job::Setting::parse(job_text + flags[0], "job"), {});
    for (const job::Combination& combination : sweep.combinations) {
      const std::string& name = combination.folder;
      require(name.find('/') == std::string::npos && name != "." && name != ".." && !name.empty(),
              "a combination's folder is one name");
      sweep.file.with_changes(combination.changes).toml();
    }
  } else {
    const job::Setting file = job::Setting::parse(job_text, "job");
    (kind == 0 ? file.with_overrides(flags) : file.with_overrides({}, flags)).flattened();
  }
  return true;
}

}  // namespace

const Target studies{"studies", study_seeds, read_study};

}  // namespace weft::fuzz
