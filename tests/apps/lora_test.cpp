// Jobs with LoRA, and their folders.

#include <sys/stat.h>

#include <weft/job.hpp>
#include <weft/weft.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

/// Its first layer has 144,000 bytes, which is far more than the rest of a run's folder.
const std::string adapted_model = R"(input = [36]
normalize = { mean = 100, std = 75.0 }
layers = [{ type = "linear", out = 1000 }, { type = "relu" }, { type = "linear", out = 3 }]
lora = { rank = 1, alpha = 2, targets = ["0"], train = ["2"] }
)";

struct LoraWorkspace : Workspace {
  Outcome train_lora(Edits edits = {}, const std::vector<std::string>& flags = {},
                     const std::string& out = "run") const {
    edits.insert(edits.begin(), {{small_model, adapted_model},
                                 {"lr = 0.1", "lr = 0.01"},
                                 {"sites = 3", "sites = 3\nin_process = true"}});
    return train(edits, out, flags);
  }

  std::vector<fs::path> frozen_files(const std::string& run = "run") const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(scratch / run)) {
      if (entry.is_regular_file() && entry.file_size() >= 144'000) files.push_back(entry);
    }
    return files;
  }

  Tensor scores(const std::string& model) const {
    const Outcome outcome =
        run_weft({"predict", path(model), path("test_x.npy"), "--out", path("scores.npy")});
    BOOST_REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
    return load_tensor(path("scores.npy"));
  }

  Outcome export_to(const std::string& model, const std::string& out) const {
    return run_weft({"export", path(model), "--out", path(out)});
  }
};

ino_t inode_of(const fs::path& file) {
  struct stat status{};
  BOOST_REQUIRE(stat(file.c_str(), &status) == 0);
  return status.st_ino;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(lora_jobs, LoraWorkspace)

BOOST_AUTO_TEST_CASE(a_run_stores_its_frozen_weights_once_and_can_be_moved_and_resumed) {
  BOOST_REQUIRE(train_lora({}, {}, "whole").status == 0);
  BOOST_TEST(metrics("whole").back().at("test_accuracy") > 0.9);
  BOOST_REQUIRE(train_lora({{"rounds = 3", "rounds = 1"}}, {}, "early").status == 0);
  fs::rename(path("early"), path("run"));
  BOOST_REQUIRE(frozen_files().size() == 1);
  const fs::path frozen = frozen_files()[0];
  const ino_t inode = inode_of(frozen);
  BOOST_REQUIRE(train_lora({}, {"--resume"}).status == 0);
  BOOST_TEST(inode_of(frozen) == inode);
  BOOST_TEST(listing("run") == "adapter best.plan checkpoint checkpoint.previous evaluation.json " +
                                   frozen.filename().string() +
                                   " metrics.jsonl model.plan report.html run.json");
  BOOST_TEST(near(scores("run"), scores("whole")));
  const Weights adapter = load_weights(path("run/adapter/adapter_model.safetensors"));
  BOOST_TEST(near(adapter.at("base_model.model.0.lora_A.weight"),
                  load_model(path("run")).weights().at("0.lora_A.weight")));

  fs::copy(path("run/model.plan"), path("alone.plan"));
  BOOST_TEST(fails([&] { load_model(path("alone.plan")); }, {"frozen-", "weft export"}));
  fs::resize_file(frozen, 100'000);
  BOOST_TEST(fails([&] { load_model(path("run")); }, {"frozen-", "truncated"}));
  BOOST_REQUIRE(train_lora({{"rounds = 3", "rounds = 4"}}, {"--resume"}).status == 0);
  BOOST_TEST(has_lora(load_model(path("run/best.plan"))));
}

BOOST_AUTO_TEST_CASE(export_merges_the_adapter_into_one_file) {
  BOOST_REQUIRE(train_lora().status == 0);
  const Tensor expected = scores("run");
  for (const char* out : {"m.plan", "m.onnx", "m.safetensors", "peft/"}) {
    BOOST_TEST(export_to("run", out).status == 0);
  }
  BOOST_TEST(run_weft({"export", path("run"), "--no-merge", "--out", path("u.plan")}).status == 0);
  BOOST_TEST(scratch.read("peft/adapter_model.safetensors") ==
             scratch.read("run/adapter/adapter_model.safetensors"));
  BOOST_TEST(mentions(export_to("run/best.plan", "run/adapter/").err, {"a run's own adapter"}));
  BOOST_TEST(mentions(export_to("m.plan", "none/").err, {"no LoRA adapter"}));
  fs::remove_all(path("run"));
  for (const char* model : {"m.plan", "m.onnx", "u.plan"}) {
    BOOST_TEST(near(scores(model), expected, 1e-4));
  }
  BOOST_TEST(has_lora(Plan::load(path("u.plan"))));
  const Weights merged = load_weights(path("m.safetensors"));
  BOOST_TEST(merged.size() == 4);
  BOOST_TEST(near(merged, Plan::load(path("m.plan")).weights()));
}

BOOST_AUTO_TEST_CASE(a_new_run_replaces_the_files_of_the_old_one_and_no_others) {
  scratch.write("run/adapter/adapter_config.json", "mine");
  BOOST_TEST(mentions(train_lora().err, {"already holds an adapter"}));
  BOOST_TEST(listing("run") == "adapter");
  BOOST_REQUIRE(train_lora({}, {"--overwrite"}).status == 0);
  const std::vector<fs::path> first = frozen_files();
  const Tensor before = scores("run");

  const Edits other{{"seed = 7", "seed = 8"}};
  BOOST_TEST(train_lora({other[0], {"lr = 0.01", "lr = 1e30"}}, {"--overwrite"}).status != 0);
  BOOST_TEST((frozen_files() == first));
  BOOST_TEST(near(scores("run"), before));
  BOOST_REQUIRE(train_lora(other, {"--overwrite"}).status == 0);
  BOOST_TEST((frozen_files().size() == 1 && frozen_files() != first));
  BOOST_REQUIRE(train({}, "run", {"--overwrite"}).status == 0);
  BOOST_TEST(listing("run") ==
             "best.plan best.safetensors checkpoint checkpoint.previous evaluation.json "
             "metrics.jsonl model.plan "
             "model.safetensors report.html run.json");
}

BOOST_AUTO_TEST_CASE(simulated_sites_with_personal_weights_use_the_runs_frozen_weights) {
  const Outcome outcome =
      train_lora({{"in_process = true", ""},
                  {"rounds = 3", "rounds = 2\npersonal = [\"2\"]"},
                  {"features = \"test_x.npy\"\nlabels = \"test_y.npy\"", "holdout = 0.3"}});
  BOOST_REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.err, {"no adapter/"}));
  BOOST_TEST(frozen_files().size() == 1);
  const std::string own = "run/sites/site-0/jobs/" + listing("run/sites/site-0/jobs");
  BOOST_TEST(export_to(own, "own/").status == 0);
}

BOOST_AUTO_TEST_CASE(a_job_that_only_freezes_may_store_its_frozen_weights_once) {
  const std::string lora = adapted_model.substr(adapted_model.find("lora = "));
  BOOST_REQUIRE(train_lora({{lora, "freeze = [\"0\"]\n"}}, {}, "whole").status == 0);
  BOOST_TEST(load_weights(path("whole/model.safetensors")).size() == 4);
  BOOST_REQUIRE(train_lora({{lora, "freeze = [\"0\"]\nstore_frozen_once = true\n"}}).status == 0);
  BOOST_TEST(frozen_files().size() == 1);
  BOOST_TEST(near(scores("run"), scores("whole")));
}

BOOST_AUTO_TEST_CASE(mistakes_name_their_line) {
  BOOST_TEST(mentions(train_lora({{"[\"0\"]", "[\"1\"]"}}).err,
                      {"job.toml:6: model.lora", "\"1\" names none of the linear layers", "0, 2"}));
  BOOST_TEST(mentions(train_lora({{"rank = 1", "rnak = 1"}}).err, {"job.toml:6", "rank"}));
  BOOST_TEST(mentions(train_lora({{"rounds = 3", "rounds = 3\nlora_averaging = \"exact\""}}).err,
                      {"lora_averaging", "alternate"}));
  BOOST_TEST(!fs::exists(path("run/model.plan")));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
