// Strategies, compression and personal weights, against the papers' formulas in plain doubles.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <valarray>
#include <weft/weft.hpp>

#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using Vector = std::valarray<double>;
using Vectors = std::vector<Vector>;

// The model is a slope for each of two features, and an offset. Sites take three steps on all rows.
constexpr std::size_t site_count = 5;
constexpr int steps = 3;
constexpr double rate = 0.1;
const Vector first_model{0.3, -0.2, 0.1};
const Vector origin(0.0, 3);

/// Two features and a label. Each site has another number of rows, and another truth.
Vectors rows_of(std::size_t site) {
  Vectors rows;
  const auto s = static_cast<double>(site);
  for (std::size_t row = 0; row < 3 + site; ++row) {
    const auto r = static_cast<double>(row);
    const double a = std::sin(1 + 3 * r + s);
    const double b = std::cos(2 * r - s) + s / 4;
    rows.push_back({a, b, (1 + s * s / 4) * a - b + s / 2});
  }
  return rows;
}

Vector gradient(const Vector& w, std::size_t site) {
  const Vectors rows = rows_of(site);
  Vector total = origin;
  for (const Vector& row : rows) {
    const Vector x{row[0], row[1], 1};
    total += x * (2 * ((w * x).sum() - row[2]) / static_cast<double>(rows.size()));
  }
  return total;
}

Vector descend(const Vector& start, std::size_t site, double mu = 0, const Vector& drift = origin) {
  Vector w = start;
  for (int step = 0; step < steps; ++step)
    w -= rate * (gradient(w, site) + mu * (w - start) + drift);
  return w;
}

Vectors descend_all(const Vector& start, double mu = 0) {
  Vectors all;
  for (std::size_t site = 0; site < site_count; ++site) all.push_back(descend(start, site, mu));
  return all;
}

Vector by_rows(const Vectors& updates) {
  Vector sum = origin;
  for (std::size_t site = 0; site < site_count; ++site)
    sum += updates[site] * (3.0 + static_cast<double>(site));
  return sum / 25.0;
}

/// `pick` of each element's sorted values.
Vector by_element(const Vectors& updates, const std::function<double(const Vector&)>& pick) {
  Vector result = origin;
  for (std::size_t i = 0; i < result.size(); ++i) {
    Vector column(updates.size());
    for (std::size_t k = 0; k < updates.size(); ++k) column[k] = updates[k][i];
    std::sort(std::begin(column), std::end(column));
    result[i] = pick(column);
  }
  return result;
}

TrainingConfig line_job() {
  const Tensor slope =
      parameter("a_slope", tensor<double>({first_model[0], first_model[1]}, {2, 1}));
  const Tensor offset = parameter("b_offset", tensor<double>({first_model[2]}));
  const Port column{"y", {batch, 1}, DType::float64};
  return {.model = trace([&](const Tensor& x) { return matmul(x, slope) + offset; },
                         {"x", {batch, 2}, DType::float64}),
          .loss = trace([](const Tensor& out, const Tensor& y) { return mse_loss(out, y); },
                        {"out", column.shape, column.dtype}, column),
          .optimizer = optim::SGDOptions{.lr = rate},
          .schedule = {.batch = 64, .steps = steps},
          .dataset = "rows"};
}

std::string name_of(std::size_t site) {
  return "site-" + std::to_string(site);
}

std::vector<Node> line_sites(Nodes& nodes) {
  std::vector<Node> sites;
  for (std::size_t site = 0; site < site_count; ++site) {
    std::vector<double> flat;
    for (const Vector& row : rows_of(site)) flat.insert(flat.end(), std::begin(row), std::end(row));
    const Tensor table = reshape(tensor(flat), {-1, 3});
    sites.push_back(nodes.start(
        name_of(site), {{"rows", {Dataset(slice(table, 1, 0, 2), slice(table, 1, 2, 3))}}}));
  }
  return sites;
}

void check_near(const Weights& weights, const Vector& expected, double tolerance = 1e-12) {
  const std::vector<double> slope = weights.at("a_slope").values<double>();
  const Vector actual{slope[0], slope[1], weights.at("b_offset").item()};
  BOOST_TEST(Vector(std::abs(actual - expected)).max() < tolerance);
}

using Reference = std::function<Vector(const Vector& model, const RoundResult& round)>;

/// Three rounds, each by a new federation that resumes from the last one's file.
void check_rounds(const std::vector<Node>& sites, const std::function<FederationOptions()>& options,
                  const Reference& next, double tolerance = 1e-12) {
  const Scratch scratch;
  Vector model = first_model;
  for (int round = 1; round <= 3; ++round) {
    FederationOptions own = options();
    BOOST_TEST_INFO_SCOPE((own.strategy ? own.strategy->name() : "") << " round " << round);
    if (round > 1) own.resume = Checkpoint::load(scratch / "checkpoint");
    Federation federation(sites, line_job(), own);
    const RoundResult result = federation.round();
    BOOST_TEST(result.round == round);
    BOOST_TEST(dropouts(result) == "");
    model = next(model, result);
    check_near(result.weights, model, tolerance);
    federation.checkpoint().save(scratch / "checkpoint");
  }
}

template <class Kind, class... Arguments>
auto with(Arguments... arguments) {
  return [=] { return FederationOptions{.strategy = std::make_shared<Kind>(arguments...)}; };
}

Reference adaptive(bool yogi) {
  return [yogi, m = origin, v = Vector(0.01 * 0.01, 3)](const Vector& x,
                                                        const auto&) mutable -> Vector {
    const Vector change = by_rows(descend_all(x)) - x;
    const Vector square = change * change;
    m = 0.8 * m + 0.2 * change;
    const Vector sign = Vector(v - square).apply([](double d) { return d > 0 ? 1.0 : -1.0; });
    v = yogi ? Vector(v - 0.3 * square * sign) : Vector(0.7 * v + 0.3 * square);
    return x + 0.5 * m / (std::sqrt(v) + 0.01);
  };
}

TrainingConfig norm_job() {
  manual_seed(4);
  nn::Sequential net;
  net.then<nn::Linear>(4, 6).then<nn::BatchNorm1d>(6).then<nn::Linear>(6, 3);
  TrainingConfig config = small_job();
  config.model = trace(net, {"x", {batch, 4}});
  return config;
}

Tensor through(const Compressor& compressor, const Tensor& change) {
  return compressor.expand(compressor.compress(change), change.numel());
}

/// Sends only the signs, and their mean size.
struct Signs final : Compressor {
  std::string name() const override { return "signs"; }
  std::size_t parts() const override { return 2; }
  std::vector<Tensor> compress(const Tensor& change) const override {
    return {gt(change, 0), mean(abs(change))};
  }
  Tensor expand(const std::vector<Tensor>& parts, std::int64_t /*count*/) const override {
    return where(parts[0], parts[1], -parts[1]);
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(methods)

WEFT_NODES_TEST(each_strategy_follows_its_paper_and_survives_a_resume) {
  const std::vector<Node> sites = line_sites(nodes);
  check_rounds(sites, with<FedAvg>(),
               [](const Vector& x, const auto&) { return by_rows(descend_all(x)); });
  check_rounds(sites, with<FedProx>(0.7),
               [](const Vector& x, const auto&) { return by_rows(descend_all(x, 0.7)); });
  check_rounds(sites, with<FedAvgM>(0.8, 0.6),
               [v = origin](const Vector& x, const auto&) mutable -> Vector {
                 v = 0.6 * v + (x - by_rows(descend_all(x)));
                 return x - 0.8 * v;
               });
  check_rounds(sites, with<FedAdam>(AdaptiveOptions{0.5, 0.8, 0.7, 0.01}), adaptive(false));
  check_rounds(sites, with<FedYogi>(AdaptiveOptions{0.5, 0.8, 0.7, 0.01}), adaptive(true));
  check_rounds(sites, with<Median>(), [](const Vector& x, const auto&) {
    return by_element(descend_all(x), [](const Vector& sorted) { return sorted[2]; });
  });
  check_rounds(sites, with<TrimmedMean>(0.3), [](const Vector& x, const auto&) {
    return by_element(descend_all(x), [](const Vector& s) { return (s[1] + s[2] + s[3]) / 3; });
  });
  check_rounds(sites, with<MultiKrum>(1, 2), [](const Vector& x, const auto&) -> Vector {
    const Vectors all = descend_all(x);
    std::map<double, Vector> by_score;
    for (const Vector& own : all) {
      std::vector<double> distances;
      for (const Vector& other : all)
        distances.push_back(Vector((own - other) * (own - other)).sum());
      std::ranges::sort(distances);
      by_score.emplace(distances[1] + distances[2], own);  // Its n - f - 2 nearest.
    }
    return (by_score.begin()->second + std::next(by_score.begin())->second) / 2.0;
  });
}

WEFT_NODES_TEST(scaffold_follows_its_paper_with_some_sites_in_each_round) {
  const auto options = [] {
    return FederationOptions{
        .seed = 3, .strategy = std::make_shared<Scaffold>(0.9), .fraction = 0.6};
  };
  std::set<std::vector<std::string>> draws;
  Vector c = origin;
  Vectors own(site_count, origin);
  check_rounds(line_sites(nodes), options,
               [&](const Vector& x, const RoundResult& round) -> Vector {
                 BOOST_TEST(round.sites.size() == 3U);
                 draws.insert(round.sites);
                 Vector moved = origin;
                 Vector c_moved = origin;
                 for (std::size_t i = 0; i < site_count; ++i) {
                   if (std::ranges::count(round.sites, name_of(i)) == 0) continue;
                   const Vector y = descend(x, i, 0, c - own[i]);
                   const Vector next = own[i] - c + (x - y) / (steps * rate);
                   moved += (y - x) / 3.0;
                   c_moved += (next - own[i]) / 3.0;
                   own[i] = next;
                 }
                 c += c_moved * (3.0 / site_count);
                 return x + 0.9 * moved;
               });
  BOOST_TEST(draws.size() > 1U);
}

WEFT_NODES_TEST(a_personal_weight_stays_at_its_site) {
  const std::vector<Node> sites = line_sites(nodes);
  std::vector<double> offsets(site_count, first_model[2]);
  check_rounds(
      sites, [] { return FederationOptions{.personal = {"b_*"}}; },
      [&](const Vector& x, const auto&) {
        Vectors all;
        for (std::size_t i = 0; i < site_count; ++i) {
          offsets[i] = all.emplace_back(descend({x[0], x[1], offsets[i]}, i))[2];
        }
        Vector next = by_rows(all);
        next[2] = first_model[2];
        return next;
      });
  BOOST_TEST(fails([&] { Federation(sites, line_job(), {.personal = {"*"}}); }, {"share nothing"}));
  BOOST_TEST(fails([&] { Federation(sites, line_job(), {.personal = {"head"}}); },
                   {"\"head\" names none"}));
}

WEFT_NODES_TEST(top_k_sends_what_it_left_over_in_a_later_round) {
  Vectors left(site_count, origin);
  const auto options = [] {
    return FederationOptions{.compressor = std::make_shared<TopKCompressor>(0.5)};
  };
  check_rounds(
      line_sites(nodes), options,
      [&](const Vector& x, const auto&) {
        Vectors all;
        for (std::size_t i = 0; i < site_count; ++i) {
          Vector change = descend(x, i) - x + left[i];
          const std::size_t lesser = std::abs(change[0]) < std::abs(change[1]) ? 0 : 1;
          left[i] = origin;
          left[i][lesser] = std::exchange(change[lesser], 0);
          all.emplace_back(x + change);
        }
        return by_rows(all);
      },
      1e-6);
}

BOOST_AUTO_TEST_CASE(scaffold_finds_the_optimum_although_a_site_has_lost_its_variates) {
  Nodes nodes(Where::in_process);
  const auto train = [&](std::optional<Checkpoint> resume, const std::vector<Node>& sites,
                         int rounds) {
    Federation federation(sites, line_job(),
                          {.strategy = std::make_shared<Scaffold>(), .resume = std::move(resume)});
    for (int round = 0; round < rounds; ++round) federation.round();
    return federation.checkpoint();
  };
  std::vector<Node> sites = line_sites(nodes);
  const Checkpoint early = train({}, sites, 10);
  // Each site counts the same, so the sum of their gradients is 0 there.
  Vector best = first_model;
  for (int step = 0; step < 5000; ++step) {
    for (const Vector from = best; const std::size_t site : {0U, 1U, 2U, 3U, 4U})
      best -= 0.02 * gradient(from, site);
  }

  nodes.destroy_cluster();
  sites = line_sites(nodes);
  const Checkpoint restarted = train(early, {sites[0]}, 1);
  BOOST_TEST(mentions(nodes.log(), {"site-0 has lost its control variates"}));
  check_near(train(restarted, sites, 300).model, best, 1e-6);
}

BOOST_AUTO_TEST_CASE(scaffold_takes_a_round_at_the_rate_0_for_no_lost_state) {
  Nodes nodes(Where::in_process);
  const std::vector<Node> sites = line_sites(nodes);
  TrainingConfig config = line_job();
  config.schedule.steps = 1;
  config.lr_schedule.warmup = 2;
  Federation federation(sites, config, {.strategy = std::make_shared<Scaffold>(), .fraction = 0.6});
  Vector model = first_model;
  Vectors own(site_count, origin);
  for (int round = 0; round < 6; ++round) {
    const RoundResult result = federation.round();
    const double lr = rate * std::min(1.0, round / 2.0);
    const Vector shared = std::accumulate(own.begin(), own.end(), origin) / 5.0;
    Vector change = origin;
    for (const std::string& name : result.sites) {
      const auto site = static_cast<std::size_t>(name.back() - '0');
      change -= lr * (gradient(model, site) + shared - own[site]);
      if (lr > 0) own[site] = gradient(model, site);
    }
    model += change / static_cast<double>(result.sites.size());
    check_near(result.weights, model);
  }
  BOOST_TEST(nodes.log() == "");
}

BOOST_AUTO_TEST_CASE(a_strategy_says_when_the_sites_are_too_few_for_it) {
  Nodes nodes(Where::in_process);
  const std::vector<Node> sites = line_sites(nodes);
  Federation(sites, line_job(), with<TrimmedMean>()()).round();
  BOOST_TEST(nodes.log() == "");
  Federation({sites.begin(), sites.end() - 1}, line_job(), with<TrimmedMean>()()).round();
  BOOST_TEST(mentions(nodes.log(), {"trimmed_mean leaves out nothing of only 4"}));
  BOOST_TEST(fails([&] { Federation(sites, line_job(), with<FedBuff>(6)()); }, {"buffer of 6"}));
}

BOOST_AUTO_TEST_CASE(fedbuff_goes_on_without_slow_sites_and_discounts_their_updates) {
  using namespace actors;
  Cluster cluster;
  std::vector<MockSite> mocks;
  for (const char* name : {"a", "b", "c"}) mocks.push_back(MockSite::join(cluster, name));
  Federation federation = federate({}, {&mocks[0], &mocks[1], &mocks[2]}, line_job(),
                                   {.strategy = std::make_shared<FedBuff>(2, 0.5)});
  std::vector<std::uint64_t> runs(3);
  const auto round = [&](const std::vector<std::size_t>& started,
                         const std::vector<std::pair<std::size_t, double>>& changes) {
    auto future = federation.start_round();
    for (const std::size_t i : started) runs[i] = mocks[i].wire.expect<Run>().run;
    for (const auto& [i, change] : changes) {
      mocks[i].wire.send(Trained{runs[i]});
      mocks[i].hand_over({0,
                          arrays_of({{"a", full({2, 1}, change, DType::float64)},
                                     {"b", full({1}, -change, DType::float64)}}),
                          9, 9});
    }
    return future.get().weights;
  };
  const Vector signs{1, 1, -1};
  Vector model = first_model + 0.5 * (1.0 + 2.0) / 2 * signs;
  check_near(round({0, 1, 2}, {{0, 1}, {1, 2}}), model);
  model += 0.5 * (4 + 8 / std::sqrt(2.0)) / 2 * signs;
  check_near(round({0, 1}, {{2, 8}, {0, 4}}), model);
  model += 0.5 * (16 + 32) / 2.0 * signs;
  check_near(round({0, 2}, {{2, 16}, {0, 32}}), model);
  model += 0.5 * (64 / std::sqrt(3.0) + 128) / 2 * signs;
  check_near(round({0, 2}, {{1, 64}, {2, 128}}), model);
}

WEFT_NODES_TEST(fedbuff_with_every_site_in_its_buffer_takes_the_plain_mean) {
  check_rounds(line_sites(nodes), with<FedBuff>(5), [](const Vector& x, const auto&) {
    return by_element(descend_all(x), [](const Vector& values) { return values.sum() / 5; });
  });
}

WEFT_NODES_TEST(a4_a_server_optimiser_touches_trainable_parameters_only) {
  const std::vector<Node> sites{nodes.start("a", published(16, 1)),
                                nodes.start("b", published(24, 2))};
  const TrainingConfig config = norm_job();
  const Weights plain = Federation(sites, config).round().weights;
  for (const FederationOptions& options :
       {with<FedAdam>(AdaptiveOptions{.lr = 10})(), with<FedAvgM>(10.0)(), with<Scaffold>(10.0)(),
        FederationOptions{.compressor = std::make_shared<TopKCompressor>(0.1)}}) {
    for (const auto& [name, value] : Federation(sites, config, options).round().weights) {
      const bool is_buffer = name.starts_with("1.running") || name == "1.num_batches_tracked";
      if (is_buffer || name == "0.weight")
        BOOST_TEST(same_bits({{name, value}}, {{name, plain.at(name)}}) == is_buffer, name);
    }
  }
}

WEFT_NODES_TEST(fedbn_evaluates_and_saves_each_sites_own_batch_norm) {
  const Scratch scratch;
  const Node site =
      nodes.start({.name = "a", .datasets = published(40), .state_dir = scratch / "a"});
  const TrainingConfig config = norm_job();
  // With one site, keeping weights to itself changes only who has them.
  Federation shared({site}, config, {.holdout = {0.2}});
  Federation personal({site}, config, {.holdout = {0.2}, .personal_batch_norm = true});
  for (int round = 0; round < 2; ++round) {
    const Weights expected = shared.round().weights;
    BOOST_TEST(personal.round().weights.at("1.num_batches_tracked").item() == 0);
    BOOST_TEST(personal.start_evaluation().get().all.loss ==
               shared.start_evaluation().get().all.loss);
    const auto folder = std::filesystem::directory_iterator(scratch / "a/jobs")->path();
    BOOST_TEST(same_bits(Plan::load(folder / "model.plan").weights(), expected));
  }
}

BOOST_AUTO_TEST_CASE(compressors_keep_their_precision_and_refuse_unfit_parts) {
  manual_seed(8);
  for (const std::int64_t count : {1, 255, 257, 5000}) {
    const Tensor change = randn({count}) * exp(randn({count})) * 1e-6;
    const double most = amax(abs(change)).item();
    const Tensor halves = abs(through(Float16Compressor(), change) - change);
    BOOST_TEST(amax(halves - abs(change) / 2040).item() <= most / (1 << 24));
    BOOST_TEST(amax(abs(through(Int8Compressor(), change) - change)).item() <= most / 253);
  }
  const Tensor mixed = tensor<float>({0, -4, 1, 0.5, 3, -3});
  BOOST_TEST(through(Float16Compressor(), mixed).values<float>() == mixed.values<float>());
  BOOST_TEST(through(TopKCompressor(0.3), mixed).values<float>() ==
             std::vector<float>({0, -4, 0, 0, 3, 0}));

  const Float16Compressor halves;
  const Int8Compressor bytes;
  const TopKCompressor top(0.01);
  for (const Compressor* compressor : std::vector<const Compressor*>{&halves, &bytes, &top}) {
    BOOST_TEST(through(*compressor, zeros({0})).numel() == 0);
    BOOST_TEST(amax(abs(through(*compressor, zeros({9})))).item() == 0);
    BOOST_TEST(fails([&] { compressor->expand(compressor->compress(mixed), 600); }, {"part "}));
  }
  BOOST_TEST(fails([&] { top.expand(top.compress(mixed), 1); }, {"element 1 of a tensor of 1"}));
}

BOOST_AUTO_TEST_CASE(compression_shrinks_what_crosses_the_link) {
  Nodes nodes(Where::in_process);
  const Node site = nodes.cluster().connect(nodes.serve("a", published(9)));
  nn::Sequential net;
  TrainingConfig config = small_job();
  config.model = trace(net.then<nn::Linear>(4, 5000).then<nn::Linear>(5000, 3), {"x", {batch, 4}});
  const auto bytes = [&](std::shared_ptr<const Compressor> compressor) {
    Federation federation({site}, config, {.compressor = std::move(compressor)});
    const std::uint64_t before = nodes.cluster().traffic().received;
    federation.round();
    return static_cast<double>(nodes.cluster().traffic().received - before);
  };
  const double whole = bytes(nullptr);
  BOOST_TEST(bytes(std::make_shared<Float16Compressor>()) < 0.52 * whole);
  BOOST_TEST(bytes(std::make_shared<Int8Compressor>()) < 0.27 * whole);
  BOOST_TEST(bytes(std::make_shared<TopKCompressor>(0.01)) < 0.04 * whole);
}

BOOST_AUTO_TEST_CASE(a_compressor_of_ones_own_needs_sites_that_have_it) {
  Cluster cluster;
  const auto signs = std::make_shared<Signs>();
  const Node has = cluster.spawn({.name = "has", .datasets = published(9), .compressors = {signs}});
  const Node lacks = cluster.spawn({.name = "lacks", .datasets = published(9)});
  const TrainingConfig config = small_job();
  BOOST_TEST(fails([&] { Federation({has, lacks}, config, {.compressor = signs}); },
                   {"lacks: it has no compressor \"signs\""}));
  const Tensor moved =
      abs(Federation({has}, config, {.compressor = signs}).round().weights.at("3.weight") -
          config.model.weights().at("3.weight"));
  BOOST_TEST(mean(moved).item() > 1e-3);
  BOOST_TEST(amax(abs(moved - mean(moved))).item() < 1e-6);
}

BOOST_AUTO_TEST_CASE(a_strategy_that_fails_leaves_the_model_and_its_state) {
  struct Moody final : FedAvg {
    Tensor step(const std::string& name, const Tensor& /*current*/, const Tensor& mean) override {
      state.try_emplace(name, zeros({})).first->second += 1;
      return mean * factor;
    }
    double factor = 1;
  };
  Cluster cluster;
  const auto moody = std::make_shared<Moody>();
  Federation federation({cluster.spawn({.name = "a", .datasets = published(9)})}, small_job(),
                        {.strategy = moody});
  const Weights good = federation.round().weights;
  moody->factor = HUGE_VAL;
  BOOST_TEST(fails([&] { federation.round(); }, {"round 2 gave no model", "NaN or infinity"}));
  BOOST_TEST(same_bits(federation.model().weights(), good));
  BOOST_TEST(federation.checkpoint().state.at("3.bias").item() == 1);
  moody->factor = 1;
  BOOST_TEST(federation.round().round == 2);
}

BOOST_AUTO_TEST_CASE(settings_that_cannot_work_are_refused_before_round_1) {
  Cluster cluster;
  const std::vector<Node> one{cluster.spawn({.name = "a", .datasets = published(9)})};
  const auto refused = [&](const FederationOptions& options, const std::string& reason) {
    BOOST_TEST(fails([&] { Federation(one, small_job(), options); }, {reason}));
  };
  refused(with<MultiKrum>(1)(), "multi_krum needs 5 sites, and there are 1");
  refused({.quorum = 2}, "the quorum needs 2 sites");
  refused({.strategy = std::make_shared<FedBuff>(1), .quorum = 2}, "buffer of 1");
  refused({.personal_batch_norm = true}, "no batch norm");
  refused({.fraction = 0}, "fraction must be above 0");
  BOOST_TEST(fails([] { TrimmedMean(0.5); }, {"trim must be"}));
  BOOST_TEST(fails([] { FedProx(-1); }, {"mu must be"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
