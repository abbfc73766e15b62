// How the trainer takes its batches: in groups of similar length, and ahead of their steps.

#include <condition_variable>
#include <thread>
#include <weft/functional.hpp>
#include <weft/row_source.hpp>

#include "runtime/tensor/access.hpp"
#include "runtime/train/batch_loader.hpp"
#include "runtime/train/length_groups.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using Index = std::int64_t;

constexpr Index words = 11;
constexpr Index width = 128;
constexpr Index longest = 200;

enum class Model : std::uint8_t {
  classifier,
  tagger,
  ignores_mask,
  reads_last_position,
  mixes_rows,
  summed_loss,
  finds_padding_by_id,
  reads_padding_of_one_word,
  reads_padding_by_its_scores,
  loss_of_one_class,
  has_empty_row,
};

/// Texts of which every eighth is long, with a label for each text or for each token.
Dataset texts(Model kind, const std::string& mask_name) {
  constexpr Index rows = 40;
  manual_seed(3);
  const Tensor numbers = unsqueeze(arange(rows), 1);
  const Tensor lengths = where(eq(remainder(numbers, 8), 0), longest - numbers, 2 + numbers);
  const Tensor is_empty = eq(numbers, kind == Model::has_empty_row ? 5 : -1);
  const Tensor mask = lt(arange(longest), where(is_empty, 0, lengths));
  const Tensor ids = where(mask, (rand({rows, longest}) * (words - 1)).to(DType::int64) + 1, 0);
  const Tensor tags = where(mask, remainder(ids, 3), -100);
  return Dataset({{"input_ids", ids}, {mask_name, mask.to(DType::int64)}},
                 {{"labels", kind == Model::tagger ? tags : remainder(select(ids, 1, 1), 3)}});
}

/// The trainer groups rows only if the mask has Hugging Face's name.
TrainingConfig config_of(Model kind, const std::string& mask_name) {
  manual_seed(1);
  const Tensor table = parameter("table", randn({words, width}));
  const Tensor mixer = parameter("mixer", randn({8 * width, width}) * 0.05);
  const Tensor head = parameter("head", zeros({3, 8 * width}));
  const Tensor unused = parameter("unused", ones({2}));
  const auto model = [&](const std::vector<Tensor>& in) -> std::vector<Tensor> {
    const Tensor x = embedding(in[0], table);
    AttentionOptions options;
    if (kind != Model::ignores_mask) options.mask = unsqueeze(ne(in[1], 0), 1);
    if (kind == Model::finds_padding_by_id) options.mask = unsqueeze(ne(in[0], 0), 1);
    if (kind == Model::has_empty_row) options.mask = where(options.mask.value(), 0.0, -1e4);
    const Tensor y =
        linear(linear(x + scaled_dot_product_attention(x, x, x, options), mixer), head);
    if (kind == Model::tagger) return {transpose(y, 1, 2)};
    const Tensor scores = select(y, 1, kind == Model::reads_last_position ? -1 : 0);
    // Neither condition holds for any row, so only the instructions show what the model would do.
    if (kind == Model::reads_padding_of_one_word) {
      return {where(eq(slice(in[0], 1, 0, 1), words), mean(y, 1), scores)};
    }
    if (kind == Model::reads_padding_by_its_scores)
      return {where(gt(scores, 1e6), mean(y, 1), scores)};
    return {kind == Model::mixes_rows ? scores - mean(scores, 0, true) : scores};
  };
  const Shape tokens{batch, free_length("sequence")};
  const Plan plan =
      trace(model, {{"input_ids", tokens, DType::int64}, {mask_name, tokens, DType::int64}},
            {{"table", table}, {"mixer", mixer}, {"head", head}, {"unused", unused}});
  const auto loss = [&](const Tensor& scores, const Tensor& labels) {
    if (kind == Model::loss_of_one_class) {
      const Tensor chosen = unsqueeze(eq(labels, 1), 1).to(DType::float32);
      return cross_entropy(scores, labels) + sum(scores * chosen) / maximum(sum(chosen), 1);
    }
    return cross_entropy(
        scores, labels,
        {.weight = tensor<float>({1, 2, 4}, {3}),
         .ignore_index = -100,
         .reduction = kind == Model::summed_loss ? Reduction::sum : Reduction::mean});
  };
  return {.model = plan,
          .loss = trace(loss, plan.outputs()[0],
                        {"labels", kind == Model::tagger ? tokens : Shape{batch}, DType::int64}),
          .optimizer = optim::SGDOptions{.lr = 0.01, .momentum = 0.9, .weight_decay = 0.1},
          .schedule = {.batch = 16},
          .allow_missing_gradients = true};
}

/// The number of groups that the first 16 rows are split into.
std::size_t group_count(Model kind) {
  const detail::Untracked untracked;
  const TrainingConfig config = config_of(kind, "attention_mask");
  const Dataset rows = texts(kind, "attention_mask");
  auto groups = detail::LengthGroups::of(config.model, detail::with_denominator(config.loss, 1));
  std::vector<detail::Array> weights;
  for (const auto& [name, value] : config.model.weights()) weights.push_back(detail::fetch(value));
  const detail::Feed feed(config.model, config.loss, rows);
  if (!groups || !groups->verify(rows, feed, weights)) return 0;
  return groups->split(feed.select(RowSource(rows).range(0, 16)), feed).size();
}

BOOST_FIXTURE_TEST_SUITE(batches, FreshThread)

BOOST_AUTO_TEST_CASE(groups_balance_padding_against_their_overhead) {
  using Ends = std::vector<std::size_t>;
  const std::vector<Index> lengths{2, 2, 3, 10, 11, 40};
  BOOST_TEST(detail::cheapest_groups(lengths, 0) == Ends({2, 3, 4, 5, 6}));
  BOOST_TEST(detail::cheapest_groups(lengths, 5) == Ends({3, 5, 6}));
  BOOST_TEST(detail::cheapest_groups(lengths, 30) == Ends({5, 6}));
  BOOST_TEST(detail::cheapest_groups(lengths, 200) == Ends({6}));
}

BOOST_AUTO_TEST_CASE(rows_are_grouped_only_if_that_changes_nothing) {
  for (const Model kind :
       {Model::classifier, Model::tagger, Model::finds_padding_by_id, Model::has_empty_row}) {
    BOOST_TEST(group_count(kind) >= 2U, "model " << int(kind));
  }
  for (const Model kind : {Model::ignores_mask, Model::reads_last_position, Model::mixes_rows,
                           Model::summed_loss, Model::reads_padding_of_one_word,
                           Model::reads_padding_by_its_scores, Model::loss_of_one_class}) {
    BOOST_TEST(group_count(kind) == 0U, "model " << int(kind));
  }
}

BOOST_AUTO_TEST_CASE(grouped_rows_train_as_the_whole_batch_does) {
  for (const Model kind :
       {Model::classifier, Model::tagger, Model::ignores_mask, Model::has_empty_row}) {
    const auto trained = [&](const std::string& mask_name) {
      const TrainingConfig config = config_of(kind, mask_name);
      return train(config, texts(kind, mask_name), config.model.weights());
    };
    const Update whole = trained("mask");
    const Update grouped = trained("attention_mask");
    BOOST_TEST(near(grouped.weights, whole.weights, 1e-6));
    BOOST_TEST(amax(abs(grouped.weights.at("head"))).item() > 1e-3);
    BOOST_TEST(std::abs(grouped.loss - whole.loss) < 1e-6);
    BOOST_TEST(grouped.loss_weight == whole.loss_weight);
    BOOST_TEST(grouped.samples == whole.samples);
  }
}

BOOST_AUTO_TEST_CASE(a_slow_batch_is_made_before_it_is_taken_and_its_error_waits) {
  std::mutex mutex;
  std::condition_variable changed;
  Index made = 0;
  const RowSource rows(3, [&](const std::vector<Index>& numbers, std::optional<std::uint64_t>) {
    if (!numbers.empty()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));  // Stands for decoding.
      const std::scoped_lock lock(mutex);
      ++made;
      changed.notify_one();
    }
    if (numbers == std::vector<Index>{2}) throw Error("row 2 is damaged");
    return Dataset(tensor(numbers, {numbers.size()}));
  });
  detail::BatchLoader loader(rows);
  const auto prefetch = [&](Index row) {
    loader.prefetch({row}, 0);
    std::unique_lock lock(mutex);
    return changed.wait_for(lock, std::chrono::seconds(30), [&] { return made > row; });
  };
  BOOST_TEST(loader.take({0}, 0).features().item() == 0);
  BOOST_TEST(prefetch(1));
  BOOST_TEST(loader.take({1}, 0).features().item() == 1);
  BOOST_TEST(prefetch(2));
  BOOST_TEST(fails([&] { loader.take({2}, 0); }, {"row 2 is damaged"}));
  BOOST_TEST(made == 3);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::test
