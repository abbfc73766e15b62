// Training, evaluation and prediction with several inputs, outputs and labels, and free lengths.

#include <boost/test/unit_test.hpp>
#include <weft/weft.hpp>

#include "runtime/compile/shape_cache.hpp"
#include "runtime/data/raw_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/train/trainer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tagger.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

struct Tagging : FreshThread {
  Tagger model = (manual_seed(2), Tagger());
  TrainingConfig config{model.plan(),
                        trace(tagger_loss, tagger_loss_inputs()),
                        optim::SGDOptions{.lr = 0.3, .momentum = 0.5},
                        {.batch = 4, .shuffle = false}};

  /// The weights after a step of eager ops on each batch.
  Weights train_eagerly(const std::vector<Dataset>& batches) {
    optim::SGD sgd(model.parameters(), std::get<optim::SGDOptions>(config.optimizer));
    for (const Dataset& rows : batches) {
      sgd.zero_grad();
      eager_loss(model, rows).backward({.strict = true});
      sgd.step();
    }
    return model.state_dict();
  }

  /// Row i is in batch i / 4. Rows that are asked for together are as long as the first one's.
  static RowSource source_of(const std::vector<Dataset>& batches, std::int64_t longest) {
    const auto make = [=](const std::vector<std::int64_t>& numbers, auto /*key*/) {
      if (numbers.empty()) return sentences(0, longest);
      std::vector<std::int64_t> own;
      own.reserve(numbers.size());
      for (const std::int64_t number : numbers) own.push_back(number % 4);
      return batches.at(numbers[0] / 4).select(own);
    };
    return {4 * std::ssize(batches), make, RowShapes::at_most};
  }

  Dataset without(const std::string& name, const NamedTensors& more = {}) const {
    NamedTensors features = sentences(4, 5).named_features();
    NamedTensors labels = sentences(4, 5).named_labels();
    NamedTensors& kind = features.contains(name) ? features : labels;
    kind.erase(name);
    kind.insert(more.begin(), more.end());
    return Dataset(features, labels);
  }

  void refused(const Dataset& rows, std::initializer_list<std::string_view> parts) const {
    BOOST_TEST(fails([&] { train(config, rows, config.model.weights()); }, parts));
  }
};

struct Entry {
  std::size_t operations;
  std::size_t size() const { return operations; }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(named_batches, Tagging)

BOOST_AUTO_TEST_CASE(a_round_gives_what_eager_steps_give) {
  const Dataset rows = sentences(10, 7);
  const Update update = train(config, rows, config.model.weights());
  BOOST_TEST(!near(update.weights, config.model.weights(), 1e-2));
  const Weights expected =
      train_eagerly({rows.select({0, 1, 2, 3}), rows.select({4, 5, 6, 7}), rows.select({8, 9})});
  BOOST_TEST(near(update.weights, expected, 1e-6));
}

BOOST_AUTO_TEST_CASE(each_batch_may_have_its_own_length) {
  std::vector<Dataset> batches;
  for (const std::int64_t length : {3, 9, 1, 3, 12, 9}) batches.push_back(sentences(4, length));
  const Update update = train(config, source_of(batches, 12), config.model.weights());
  BOOST_TEST(near(update.weights, train_eagerly(batches), 1e-6));
  BOOST_TEST(fails([&] { train(config, source_of(batches, 11), config.model.weights()); },
                   {"\"ids\"", "[4, 12]", "at most", "[4, 11]"}));
}

BOOST_AUTO_TEST_CASE(evaluation_and_prediction_take_any_length) {
  const Dataset rows = sentences(300, 6);
  const NoGrad no_grad;
  const NamedTensors x = rows.named_features();
  const auto expected =
      model.outputs(x.at("ids").to(DType::int64), x.at("mask").to(DType::float32));
  const NamedTensors outputs = predict_outputs(config.model, rows);
  BOOST_TEST(near(outputs, {{"logits", expected[0]}, {"score", expected[1]}}, 1e-6));
  BOOST_TEST(fails([&] { predict(config.model, rows); }, {"2 outputs", "predict_outputs"}));

  const Tensor tags = rows.named_labels().at("tags");
  const Evaluation evaluation = evaluate(config.model, config.loss, rows);
  BOOST_TEST(std::abs(evaluation.loss - eager_loss(model, rows).item()) < 1e-6);
  BOOST_TEST(evaluation.accuracy.value() ==
             sum(eq(argmax(expected[0], 2), tags)).item() / sum(ge(tags, 0)).item());
  BOOST_TEST(!evaluate(config.model, config.loss, rows, Task::other).accuracy);
}

BOOST_AUTO_TEST_CASE(a_masked_mean_is_pooled_over_batches_of_different_lengths) {
  // The loss reads a feature, and takes no label.
  const auto masked = [](const std::vector<Tensor>& in) {
    return std::vector{sum(sum(in[0] * in[0], 2) * in[2]) / sum(in[2])};
  };
  std::vector<Port> ports = tagger_loss_inputs();
  ports = {ports[0], ports[1], {"mask", ports[2].shape}};
  const std::array parts{sentences(128, 3), sentences(128, 8)};
  const RowSource rows(
      256,
      [&](const std::vector<std::int64_t>& numbers, auto /*key*/) {
        return numbers.empty() ? sentences(0, 8) : parts.at(numbers[0] / 128);
      },
      RowShapes::at_most);

  double total = 0;
  double tokens = 0;
  for (const Dataset& part : parts) {
    const Tensor logits = predict_outputs(config.model, part).at("logits");
    total += sum(sum(logits * logits, 2) * part.named_features().at("mask")).item();
    tokens += sum(part.named_features().at("mask")).item();
  }
  const Evaluation evaluation = evaluate(config.model, trace(masked, ports), rows, Task::other);
  BOOST_TEST(evaluation.loss_weight == tokens);
  BOOST_TEST(std::abs(evaluation.loss - total / tokens) < 1e-5);
  BOOST_TEST(fails([&] { predict_outputs(config.model, rows); }, {"\"logits\"", "pad all rows"}));
}

BOOST_AUTO_TEST_CASE(private_steps_clip_each_sentence) {
  config.optimizer = optim::SGDOptions{.lr = 1};
  const Dataset rows = sentences(4, 5);
  const Weights start = config.model.weights();
  constexpr double clip = 0.1;
  Weights expected = start;
  for (std::int64_t row = 0; row < 4; ++row) {
    const Weights after = train(config, rows.select({row}), start).weights;
    double squares = 0;
    for (const auto& [name, value] : start) squares += sum(pow(after.at(name) - value, 2)).item();
    BOOST_TEST(std::sqrt(squares) > clip);
    for (auto& [name, value] : expected) {
      value = value + (after.at(name) - start.at(name)) * (clip / std::sqrt(squares) / 4);
    }
  }

  detail::Trainer trainer(config, kernels::open_backend(cpu()), {}, clip);
  const auto result =
      trainer.run(rows, detail::trained_values(config.model), {.spending = {0, 1, 1}});
  BOOST_TEST(
      near(detail::with_trained_values(config.model, result.weights).weights(), expected, 1e-6));
  BOOST_TEST(
      fails([&] { trainer.check(source_of({rows}, 5)); }, {"differential privacy", "one shape"}));
}

BOOST_AUTO_TEST_CASE(rows_that_do_not_fit_are_refused_by_name) {
  refused(without("mask"), {"the model takes \"mask\"", "only the features \"ids\""});
  refused(without("mask", {{"masks", ones({4, 5})}}), {"\"mask\"", "\"masks\""});
  refused(without("tags"), {"the loss takes \"tags\"", "\"rating\""});
  refused(without("mask", {{"mask", ones({4, 6})}}), {"\"mask\"", "[4, 5]", "[4, 6]"});
  refused(without("tags", {{"tags", zeros({4, 6}, DType::int64)}}),
          {"the loss", "\"tags\"", "[4, 6]"});
  refused(without("ids", {{"ids", ones({4, 5})}}), {"features \"ids\" are float32", "int64"});
  refused(without("ids", {{"ids", zeros({4}, DType::int64)}}), {"\"ids\"", "[sequence]"});
  BOOST_TEST(
      fails([&] { without("tags", {{"tags", zeros({3})}}); }, {"4 rows", "3 labels \"tags\""}));
  BOOST_TEST(fails([] { sentences(1, 1).features(); }, {"\"ids\", \"mask\"", "named_features()"}));
  BOOST_TEST(fails([] { return Dataset(NamedTensors()); }, {"needs a tensor of features"}));
}

BOOST_AUTO_TEST_CASE(a_loss_that_takes_its_labels_first_is_refused) {
  nn::Linear line(1, 1);
  const auto relative = [](const Tensor& target, const Tensor& guess) {
    return mean(guess / target);
  };
  config.model = trace(line, {"x", {batch, 1}});
  config.loss = trace(relative, {"target", {batch, 1}}, {"guess", {batch, 1}});
  refused(Dataset({{"x", ones({4, 1})}}, {{"target", ones({4, 1})}}),
          {"\"target\"", "outputs first"});
}

BOOST_AUTO_TEST_CASE(a_loss_of_pairs_of_rows_is_refused_under_differential_privacy) {
  nn::Linear line(1, 1);
  const auto ranking = [](const Tensor& out, const Tensor& y) {
    return mean(relu((transpose(out, 0, 1) - out) * (y - transpose(y, 0, 1))));
  };
  config.model = trace(line, {"x", {batch, 1}});
  config.loss = trace(ranking, {"out", {batch, 1}}, {"y", {batch, 1}});
  const auto backend = kernels::open_backend(cpu());
  BOOST_CHECK_NO_THROW(detail::Trainer(config, backend));
  BOOST_TEST(fails([&] { detail::Trainer(config, backend, {}, 1); }, {"compares rows"}));
}

BOOST_AUTO_TEST_CASE(a_length_that_the_model_cannot_take_is_found_without_a_row) {
  nn::Embedding positions(16, 1);
  const auto function = [&](const Tensor& x) {
    return x + squeeze(positions(arange(x.size(1))), 1);
  };
  const Plan plan = trace(function, {"x", {batch, free_length("time")}});
  BOOST_CHECK_NO_THROW(detail::Feed(plan, {}, Dataset(zeros({0, 16}))).try_lengths());
  BOOST_TEST(fails([&] { detail::Feed(plan, {}, Dataset(zeros({0, 20}))).try_lengths(); },
                   {"time = 20", "size 16"}));
}

BOOST_AUTO_TEST_CASE(prediction_leaves_out_an_output_without_rows) {
  const auto function = [](const std::vector<Tensor>& in) {
    return std::vector{sum(in[0]), in[0] * 2};
  };
  const Plan plan = trace(function, {{"x", {batch}}});
  BOOST_TEST(near(predict_outputs(plan, Dataset(ones({200}))), {{"output1", full({200}, 2.0)}}));
}

BOOST_AUTO_TEST_CASE(a_holdout_goes_by_all_the_features_of_a_row) {
  const Tensor numbers = arange(200);
  for (const auto& features : {NamedTensors{{"a", zeros({200})}, {"b", numbers}},
                               NamedTensors{{"a", numbers}, {"b", zeros({200})}}}) {
    const Dataset rows(features, {{"row", numbers}});
    const auto held_of = [](const Dataset& all) {
      auto held = data::split(all, {0.25}).held->all().labels()->values<std::int64_t>();
      std::ranges::sort(held);
      return held;
    };
    const std::vector<std::int64_t> held = held_of(rows);
    BOOST_TEST((held.size() > 25 && held.size() < 75));
    BOOST_TEST(held_of(rows.select((199 - numbers).values<std::int64_t>())) == held);
  }
}

BOOST_AUTO_TEST_CASE(the_cache_of_shapes_is_bounded_and_drops_the_oldest) {
  using Cache = detail::ShapeCache<Entry>;
  Cache cache;
  int compiled = 0;
  const auto use = [&](std::int64_t length, std::size_t operations) {
    cache.get(0, {{DType::float32, {length}}}, [&] { return ++compiled, Entry{operations}; });
  };
  for (std::int64_t length = 1; length <= 1000; ++length) {
    use(length, 1);
    use(0, 1);
  }
  BOOST_TEST(compiled == 1001);
  BOOST_TEST(cache.size() == Cache::default_max_entries);

  for (std::int64_t length = 1; length <= 10; ++length) use(length, Cache::max_operations / 4);
  BOOST_TEST(cache.size() == 4U);
  compiled = 0;
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const std::int64_t length : {64, 17}) use(length, 2 * Cache::max_operations);
  }
  BOOST_TEST(compiled == 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
