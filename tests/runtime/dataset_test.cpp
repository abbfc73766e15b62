#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <numeric>
#include <set>
#include <weft/dataset.hpp>
#include <weft/partition.hpp>

#include "tests/support/errors.hpp"

using namespace weft;
using test::fails;
using Rows = std::vector<std::int64_t>;

BOOST_AUTO_TEST_SUITE(dataset)

BOOST_AUTO_TEST_CASE(select_takes_rows_in_order_and_keeps_their_type) {
  const Dataset all(tensor<std::uint8_t>({1, 2, 3, 4, 5, 6}, {3, 2}), tensor<double>({7, 8, 9}));
  const Dataset some = all.select({2, 0, 2, 1});
  BOOST_TEST(some.size() == 4);
  BOOST_TEST((some.features().dtype() == DType::uint8));
  BOOST_TEST(some.features().values<std::int64_t>() == (Rows{5, 6, 1, 2, 5, 6, 3, 4}));
  BOOST_TEST(some.labels()->values<std::int64_t>() == (Rows{9, 7, 9, 8}));
  BOOST_TEST(to_string(all.select({}).features().shape()) == "[0, 2]");
  BOOST_TEST(fails([&] { all.select({3}); }, {"no row 3", "3 rows"}));
  BOOST_TEST(fails([&] { all.select({-1}); }, {"no row -1"}));
}

BOOST_AUTO_TEST_CASE(features_and_labels_must_be_rows_that_agree) {
  const Tensor three = tensor<float>({1, 2, 3});
  BOOST_TEST(fails([&] { return Dataset(three, tensor<float>({1, 2})); }, {"3 rows", "2 labels"}));
  BOOST_TEST(fails([&] { return Dataset(three, tensor<float>({1}, {})); }, {"labels", "scalar"}));
}

BOOST_AUTO_TEST_CASE(no_handle_can_change_a_dataset) {
  Tensor features = tensor<float>({1, 2});
  const Dataset dataset(features, features);
  features += 10;
  Tensor its_features = dataset.features();
  Tensor its_labels = dataset.labels().value();
  its_features += 20;
  its_labels += 30;
  BOOST_TEST(dataset.features().values<std::int64_t>() == (Rows{1, 2}));
  BOOST_TEST(dataset.labels()->values<std::int64_t>() == (Rows{1, 2}));
}

BOOST_AUTO_TEST_CASE(shards_hold_each_row_once_and_the_first_are_longer) {
  for (const Partition partition : {Partition::iid, Partition::contiguous}) {
    for (const std::int64_t total : {0, 1, 2, 10, 256, 257, 1025}) {
      for (const std::int64_t count : {1, 3, 16}) {
        Rows all;
        for (std::int64_t index = 0; index < count; ++index) {
          const Rows rows = Shard{index, count, partition, 3}.rows(total);
          BOOST_TEST(std::ssize(rows) == (total + count - 1 - index) / count);
          BOOST_TEST(std::ranges::is_sorted(rows));
          all.insert(all.end(), rows.begin(), rows.end());
        }
        if (partition == Partition::iid) std::ranges::sort(all);
        Rows expected(total);
        std::iota(expected.begin(), expected.end(), 0);
        BOOST_TEST(all == expected);
      }
    }
  }
  BOOST_TEST(fails([] { Shard{4, 4}.rows(10); }, {"no shard 4 among 4"}));
  BOOST_TEST(fails([] { Shard{0, 0}.rows(10); }, {"no shard 0 among 0"}));
}

// Sites on different machines and versions must cut the same rows in the same way.
BOOST_AUTO_TEST_CASE(the_shuffle_is_fixed_by_its_seed) {
  BOOST_TEST((Shard{0, 3, Partition::iid, 0}.rows(10) == Rows{0, 2, 7, 9}));
  BOOST_TEST((Shard{1, 15000, Partition::iid, 7}.rows(60000) == Rows{1721, 41320, 51636, 53798}));
}

BOOST_AUTO_TEST_CASE(an_iid_shard_draws_evenly_from_sorted_rows) {
  for (const std::uint64_t seed : {0, 1, 2}) {
    std::vector<int> per_class(10);
    for (const std::int64_t row : Shard{2, 4, Partition::iid, seed}.rows(60000))
      ++per_class[row / 6000];
    // The standard deviation is 32.
    for (const int count : per_class) BOOST_TEST(std::abs(count - 1500) < 130);
  }
}

BOOST_AUTO_TEST_CASE(uneven_partitions_give_each_row_to_one_site) {
  std::vector<std::int64_t> keys(2000);
  for (std::size_t row = 0; row < keys.size(); ++row)
    keys[row] = static_cast<std::int64_t>(row * 7 % 10);
  const auto labels_at_each = [&](const Partitioner& partitioner, std::int64_t sites) {
    std::multiset<std::int64_t> all;
    std::vector<std::size_t> counts;
    for (const auto& rows : partitioner.split(keys, sites, 1)) {
      BOOST_TEST(std::ranges::is_sorted(rows));
      all.insert(rows.begin(), rows.end());
      std::set<std::int64_t> own;
      for (const std::int64_t row : rows) own.insert(keys.at(static_cast<std::size_t>(row)));
      counts.push_back(own.size());
    }
    BOOST_TEST(all.size() == keys.size());
    BOOST_TEST(std::set(all.begin(), all.end()).size() == keys.size());
    return counts;
  };
  using Counts = std::vector<std::size_t>;
  BOOST_TEST(labels_at_each(LabelsPartitioner(3), 7) == Counts(7, 3));
  BOOST_TEST(labels_at_each(ValuePartitioner(), 4) == Counts({3, 3, 2, 2}));
  BOOST_TEST(labels_at_each(DirichletPartitioner(1000), 5) == Counts(5, 10));
  BOOST_TEST(std::ranges::max(labels_at_each(DirichletPartitioner(1e-3), 5)) <= 4U);

  const DirichletPartitioner half(0.5);
  BOOST_TEST((half.split(keys, 5, 1) == half.split(keys, 5, 1)));
  BOOST_TEST((half.split(keys, 5, 1) != half.split(keys, 5, 2)));
  BOOST_TEST(fails([&] { half.split(keys, 201, 1); }, {"too few to give 201 sites 10 each"}));
  BOOST_TEST(fails([&] { LabelsPartitioner(2).split(keys, 4, 1); }, {"cannot share 10"}));
  BOOST_TEST(fails([&] { ValuePartitioner().split(keys, 11, 1); }, {"10 different values"}));
  BOOST_TEST(fails([] { Shard{.listed = {{1, 1}}}.rows(3); }, {"must ascend"}));
}

BOOST_AUTO_TEST_CASE(dirichlet_shares_have_the_distributions_variance) {
  // Of two sites, one's share of a class is Beta(alpha, alpha), with a variance of 1 / (8 alpha +
  // 4).
  const std::vector<std::int64_t> keys(1000, 0);
  constexpr int draws = 1000;
  double variance = 0;
  for (std::uint64_t seed = 0; seed < draws; ++seed) {
    const double share =
        static_cast<double>(DirichletPartitioner(0.5, 1).split(keys, 2, seed)[0].size()) / 1000;
    variance += (share - 0.5) * (share - 0.5) / draws;
  }
  BOOST_TEST(variance == 1.0 / 8, boost::test_tools::tolerance(0.08));
}

BOOST_AUTO_TEST_SUITE_END()
