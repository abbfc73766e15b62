// Jobs with the Cox, Dice and focal losses, balanced weights and several labels, through the real
// program.

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <weft/approval.hpp>
#include <weft/files.hpp>
#include <weft/job.hpp>

#include "tests/apps/workspace.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/pictures.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

const std::string simulated_table =
    "[simulate]\nsites = 2\nin_process = true\ntable = \"rows.csv\"\n";
const std::string table_job = R"([data]
label = "rare"
features = ["x", "seen"]
[model]
layers = [{ type = "linear", out = 2 }]
[train]
dataset = "rows"
loss = "cross_entropy"
optimizer = { type = "adam", lr = 0.2 }
batch = 100
epochs = 10
[federation]
rounds = 2
)" + simulated_table;

const Edits::value_type one_output{"out = 2", "out = 1"};
const Edits on_arrays{{"[data]\nlabel = \"rare\"\nfeatures = [\"x\", \"seen\"]\n", ""},
                      {"layers", "input = [1]\nlayers"},
                      {"table = \"rows.csv\"", "features = \"x.npy\"\nlabels = \"y.npy\""}};

Edits::value_type loss_is(const std::string& name, const std::string& more = "") {
  return {"\"cross_entropy\"", fmt::format("\"{}\"\n{}", name, more)};
}

Edits operator+(Edits edits, const Edits& more) {
  edits.insert(edits.end(), more.begin(), more.end());
  return edits;
}

/// A fifth of the rows are rare, and half are high. The higher x is, the sooner the event.
std::string rows_table(int count = 200) {
  std::string text = "x,seen,rare,high,days,died\n";
  for (int row = 0; row < count; ++row) {
    const int x = row * 37 % 100;
    text += fmt::format("{},2024-03-{:02},{},{},{},{}\n", x, row % 29 + 1, x >= 80 ? "yes" : "no",
                        x >= 50 ? 1 : 0, (150 - x + row % 7) / 5, row % 4 == 0 ? 0 : 1);
  }
  return text;
}

struct LossJobs : Workspace {
  LossJobs() { scratch.write("rows.csv", rows_table()); }

  static Edits job_with(const Edits& edits) { return {{small_job, edited(table_job, edits)}}; }

  std::string trained(const Edits& edits, const std::string& out = "run",
                      const std::vector<std::string>& flags = {"--overwrite"}) const {
    const Outcome outcome = train(job_with(edits), out, flags);
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return outcome.out;
  }

  void refused(const Edits& edits, std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = train(job_with(edits), "refused", {"--overwrite"});
    BOOST_TEST(outcome.status == 1);
    BOOST_TEST(mentions(outcome.err, parts));
  }

  std::string predicted() const {
    const auto input = scratch.write("new.csv", "x,seen\n5,2024-03-09\n95,2024-03-09T12:00Z\n");
    const Outcome outcome = run_weft({"predict", path("run"), input, "--out", path("out.csv")});
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
    return scratch.read("out.csv");
  }

  bool have_same_weights(const std::string& one, const std::string& other) const {
    return near(Plan::load(path(one + "/model.plan")).weights(),
                Plan::load(path(other + "/model.plan")).weights());
  }

  /// Saves 40 rows of arrays, of which the last `positive` have the label 1.
  void save_arrays(std::int64_t positive) const {
    save_npy(path("x.npy"), reshape(arange(40), {40, 1}).to(DType::float32) / 40);
    save_npy(path("y.npy"), ge(arange(40), 40 - positive).to(DType::int64));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(losses_by_name, LossJobs)

BOOST_AUTO_TEST_CASE(a_survival_table_goes_from_init_to_risks) {
  const Outcome init = run_weft(
      {"init", path("rows.csv"), "--label", "days", "--event", "died", "--ignore", "rare", "high"});
  BOOST_TEST(mentions(init.out, {"{ time = \"days\", event = \"died\" }", "\"cox\"", "out = 1"}));
  BOOST_TEST_REQUIRE(train({{small_job, init.out}}).status == 0);
  BOOST_TEST(predicted().starts_with("row,risk,log_risk\n1,"));
  run_weft({"predict", path("run"), path("new.csv"), "--out", path("risks.npy")});
  const std::vector<double> risks = load_tensor(path("risks.npy")).values<double>();
  BOOST_TEST(risks.at(1) > risks.at(0) + 2);

  const auto named = scratch.write("named.csv", "x,days,status\n1,5,living\n2,7,deceased\n");
  BOOST_TEST(mentions(run_weft({"init", named, "--label", "days", "--event", "status"}).out,
                      {"# positive = \"deceased\"\n# positive = \"living\"\n"}));

  const Edits cox{{"\"rare\"", R"(["days", "died"])"}, loss_is("cox"), one_output};
  refused({loss_is("cox"), one_output}, {"survival needs two label columns"});
  refused(cox + Edits{{"batch = 100", "batch = 1"}}, {"train.batch", "compares the rows"});
  refused(cox + Edits{{R"("days", "died")", R"("died", "days")"}},
          {"the time, and then the event"});
  refused(
      cox +
          Edits{{"[federation]",
                 "[privacy]\nclip = 1\nnoise = 1\n[evaluate]\ntable = \"rows.csv\"\n[federation]"}},
      {"train.loss", "cannot go with [privacy]"});
}

BOOST_AUTO_TEST_CASE(the_focal_loss_follows_the_models_output) {
  for (const Edits& shape : {Edits(), Edits{one_output}}) {
    trained(shape + Edits{loss_is("focal", "focal_gamma = 1\nfocal_alpha = 0.75")});
    BOOST_TEST(mentions(predicted(), {"\n1,\"no\",", "\n2,\"yes\","}));
  }
  trained({{"\"rare\"", R"(["rare", "high"])"}, loss_is("focal")});
  BOOST_TEST(mentions(predicted(), {"\"p(rare=yes)\",\"high\"", "\n1,\"no\",", "\n2,\"yes\","}));

  refused({loss_is("focal", "pos_weight = 2")}, {"give class_weights"});
  refused({loss_is("mse", "focal_gamma = 2"), one_output, {"\"rare\"", "\"days\""}},
          {"goes with the loss focal"});
  refused({{"\"rare\"", R"(["rare", "high"])"}}, {"several labels must all be binary"});
  refused({loss_is("dice")}, {"is for segmentation"});
}

BOOST_AUTO_TEST_CASE(the_dice_loss_trains_on_masks_with_unlabelled_pixels) {
  for (unsigned i = 0; i < 8; ++i) {
    Bytes image(64);
    Bytes mask(64);
    for (unsigned k = 0; k < 64; ++k) {
      const bool is_object = (k * k + i) % 7 < 3;
      image[k] = static_cast<std::uint8_t>((is_object ? 180 : 30) + (k + i) % 40);
      mask[k] = k < 8 ? 255 : static_cast<std::uint8_t>(is_object);
    }
    scratch.write(fmt::format("images/{}.png", i), png_file(8, 8, image));
    scratch.write(fmt::format("masks/{}.png", i), png_file(8, 8, mask));
  }
  const std::string files = "images = \"images\"\nmasks = \"masks\"\n";
  const Edits masks{{"label = \"rare\"\nfeatures = [\"x\", \"seen\"]",
                     "masks = true\nsize = 8\nchannels = 1\nunlabelled = 255"},
                    {"\"linear\",", "\"conv2d\", kernel = 1,"},
                    {"table = \"rows.csv\"\n", files + "[evaluate]\n" + files}};
  for (const char* loss : {"dice", "dice_cross_entropy", "focal"}) {
    for (const Edits& shape : {Edits(), Edits{one_output}}) {
      trained(masks + shape + Edits{loss_is(loss)});
      BOOST_TEST(metrics().back().at("test_dice") > 0.99, loss);
    }
  }
  refused(masks + Edits{loss_is("focal", "class_weights = \"balanced\"")},
          {"train.class_weights", "give the weights as numbers"});
}

// The expected values are those of MONAI's DiceCELoss.
BOOST_AUTO_TEST_CASE(dice_cross_entropy_is_the_sum_of_both) {
  const auto loss = [](const Tensor& logits, const Tensor& labels) {
    const std::string job = edited(
        table_job, on_arrays + Edits{{"input = [1]",
                                      fmt::format("input = [1, {}, 2]", to_string(logits.size(2)))},
                                     {"\"linear\", out = 2",
                                      "\"conv2d\", kernel = 1, out = " + to_string(logits.size(1))},
                                     loss_is("dice_cross_entropy")});
    return Job::parse(job).inspect().training.value().loss.run({logits, labels}).at(0).item();
  };
  const Tensor scores =
      tensor<double>({0.5, -1.2, 2, 0.3, -0.7, 1.1, -2.5, 0.9, 0, 1.6, -0.4, -1.8})
          .to(DType::float32);
  BOOST_TEST(
      std::abs(loss(reshape(scores, {2, 3, 1, 2}), tensor<std::int64_t>({0, 2, 1, 1}, {2, 1, 2})) -
               1.49489881) < 1e-6);
  BOOST_TEST(std::abs(loss(reshape(slice(scores, 0, 0, 8), {2, 1, 2, 2}),
                           tensor<float>({1, 0, 1, 1, 0, 0, 0, 0}, {2, 1, 2, 2})) -
                      1.17480682) < 1e-6);
}

BOOST_AUTO_TEST_CASE(a_list_of_images_has_several_labels) {
  std::string list = "file,left,right\n";
  for (unsigned i = 0; i < 12; ++i) {
    const auto level = [&](unsigned bit) {
      return static_cast<std::uint8_t>((i & bit) != 0 ? 200 + i : i);
    };
    scratch.write(fmt::format("{}.png", i), png_file(2, 1, {level(1), level(2)}));
    list += fmt::format("{}.png,{},{}\n", i, i & 1U, (i & 2U) != 0 ? "yes" : "no");
  }
  scratch.write("list.csv", list);
  trained({{"label = \"rare\"\nfeatures = [\"x\", \"seen\"]",
            "kind = \"images\"\nsize = [1, 2]\nchannels = 1\nlabel = [\"left\", \"right\"]"},
           {"[{ type", "[{ type = \"flatten\" }, { type"},
           loss_is("bce_with_logits"),
           {"table = \"rows.csv\"", "images = { file = \"list.csv\", column = \"file\" }"}});
  run_weft({"predict", path("run"), path("2.png"), "--out", path("out.csv")});
  BOOST_TEST(mentions(scratch.read("out.csv"), {"\"p(right=yes)\"\n\"2.png\",0,", ",\"yes\",0.9"}));
}

BOOST_AUTO_TEST_CASE(the_cox_loss_takes_arrays_of_times_and_events) {
  const Edits cox = on_arrays + Edits{one_output, loss_is("cox", "cox_ties = \"breslow\"")};
  save_arrays(0);
  const Tensor times = 40 - arange(40);
  save_npy(path("y.npy"), stack({times, ones_like(times)}, 1));
  trained(cox);
  BOOST_TEST(Plan::load(path("run/model.plan")).weights().at("0.weight").item() > 1);
  save_npy(path("y.npy"), stack({ones_like(times), times}, 1));
  refused(cox, {"row 0", "and then an event of 0 or 1"});
}

BOOST_AUTO_TEST_CASE(balanced_weights_train_as_their_numbers_do) {
  const Edits balanced{loss_is("cross_entropy", "class_weights = \"balanced\"")};
  const Edits numbers{loss_is("cross_entropy", "class_weights = [0.625, 2.5]")};
  BOOST_TEST(mentions(trained(balanced), {"balanced class_weights: 0.625, 2.5"}));
  trained(numbers, "numbers");
  BOOST_TEST(have_same_weights("run", "numbers"));

  const Edits two_labels{{"\"rare\"", R"(["rare", "high"])"}};
  trained(two_labels + Edits{loss_is("bce_with_logits", "pos_weight = \"balanced\"")});
  trained(two_labels + Edits{loss_is("bce_with_logits", "pos_weight = [4, 1]")}, "numbers");
  BOOST_TEST(have_same_weights("run", "numbers"));

  refused({loss_is("cross_entropy", "class_weights = \"auto\"")}, {"balanced"});
  refused(balanced + Edits{{"rounds = 2", "rounds = 2\nsecure_aggregation = { threshold = 2 }"}},
          {"cannot be balanced under secure aggregation"});
  refused(
      balanced +
          Edits{{"[federation]",
                 "[privacy]\nclip = 1\nnoise = 1\n[evaluate]\ntable = \"rows.csv\"\n[federation]"}},
      {"cannot be balanced under differential privacy"});
}

BOOST_AUTO_TEST_CASE(simulated_arrays_are_balanced_and_a_resumed_run_keeps_the_weights) {
  const Edits balanced =
      on_arrays + Edits{loss_is("cross_entropy", "class_weights = \"balanced\"")};
  const Edits numbers = on_arrays + Edits{loss_is("cross_entropy", "class_weights = [0.625, 2.5]")};
  save_arrays(8);
  trained(balanced);
  trained(numbers, "numbers");
  BOOST_TEST(have_same_weights("run", "numbers"));

  save_arrays(20);
  const Edits longer{{"rounds = 2", "rounds = 3"}};
  trained(balanced + longer, "run", {"--resume"});
  trained(numbers + longer, "numbers", {"--resume"});
  BOOST_TEST(have_same_weights("run", "numbers"));

  save_arrays(8);
  trained(on_arrays + Edits{one_output, loss_is("focal", "pos_weight = \"balanced\"")});
  trained(on_arrays + Edits{one_output, loss_is("sigmoid_focal", "pos_weight = 4")}, "numbers");
  BOOST_TEST(have_same_weights("run", "numbers"));

  save_arrays(0);
  refused(balanced, {"no training row has the class 1"});
  refused(
      balanced +
          Edits{
              {"[simulate]\nsites = 2\nin_process = true\nfeatures = \"x.npy\"\nlabels = \"y.npy\"",
               "[coordinator]\nlisten = \"127.0.0.1:0\""}},
      {"cannot be balanced on arrays at real sites"});
}

BOOST_AUTO_TEST_CASE(one_approval_covers_a_job_whose_weights_come_from_its_survey) {
  const std::string config =
      scratch.write("site.toml", "state_dir = \"state\"\n[datasets.rows]\ntable = \"rows.csv\"\n");
  Process node(
      weft_command({"node", "--name", "north", "--listen", "127.0.0.1:0", "--config", config}));
  const Edits real{{simulated_table, "sites = [\"" + node.wait_for_line("listening on ") + "\"]\n"},
                   loss_is("cross_entropy", "class_weights = \"balanced\"")};
  Process first(train_command(job_with(real)));
  nlohmann::json waiting;
  BOOST_TEST_REQUIRE(eventually([&] {
    waiting = nlohmann::json::parse(run_weft({"review", "--config", config, "--json"}).out);
    return !waiting.empty();
  }));
  BOOST_TEST(mentions(run_weft({"review", "--config", config}).out,
                      {"how many training rows each class has"}));
  run_weft({"approve", waiting[0]["id"].get<std::string>(), "--config", config});
  const Outcome outcome = first.wait();
  BOOST_TEST(outcome.status == 0, outcome.err);
  BOOST_TEST(mentions(outcome.out, {"balanced class_weights: 0.625, 2.5"}));
}

BOOST_AUTO_TEST_CASE(an_approval_covers_all_folds_but_no_other_weights) {
  const Recipe recipe{.label = "rare", .features = {"x"}, .counts_classes = true};
  const Port output{"output", {batch, 2}};
  const auto fingerprint = [&](const std::vector<float>& weights,
                               const FederationOptions& options) {
    nn::Linear layer(1, 2);
    const ClassLossOptions weighted{tensor(weights)};
    const auto loss = [&](const Tensor& x, const Tensor& y) {
      return cross_entropy(x, y, weighted);
    };
    return proposal({trace(layer, Port{"features", {batch, 1}}),
                     trace(loss, output, Port{"labels", {batch}, DType::int64})},
                    recipe, options)
        .fingerprint;
  };
  FederationOptions surveyed;
  surveyed.preparation = Preparation::fit(recipe, RawData::load(DataKind::table, path("rows.csv")));
  BOOST_TEST(fingerprint({0.625, 2.5}, surveyed) == fingerprint({1, 1}, {}));
  BOOST_TEST(fingerprint({0, 2.5}, surveyed) != fingerprint({1, 1}, {}));

  const auto of_fold = [&](std::int64_t fold, std::int64_t folds) {
    return proposal(recipe, Holdout().with_fold(fold, folds)).fingerprint;
  };
  BOOST_TEST(of_fold(1, 5) == of_fold(4, 5));
  BOOST_TEST(of_fold(1, 5) != of_fold(1, 4));
  BOOST_TEST(of_fold(1, 5) != proposal(recipe, {0.2}).fingerprint);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
