// Runs a job file through weft::job, as the command does.

#include <iostream>
#include <weft/files.hpp>
#include <weft/job.hpp>
#include <weft/ops.hpp>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  weft::manual_seed(1);
  const weft::Tensor features = weft::randn({40, 4});
  weft::save_npy(folder / "x.npy", features);
  weft::save_npy(folder / "y.npy", weft::argmax(features, 1));

  const weft::RunResult result =
      weft::run(weft::Job::load(folder / "job.toml"), {.out = folder / "library"});
  std::cout << result.rounds << " rounds\n";
}
