// tests/jobs compares the engine with transformers. These need no Python, so they also run from
// the release archive: they hold every back end and placement to the CPU's resident answers.

#include "engine/engine.h"

#include <gmock/gmock.h>

#include <map>

#include "base/byte_size.h"
#include "benchmarks/random_model.h"
#include "tests/support/devices.h"
#include "tests/support/temporary_folder.h"

namespace spillway {
namespace {

class EngineTest : public DeviceTest {
 protected:
  Model make_model() const {
    write_random_model({{"model_type", "llama"},
                        {"num_hidden_layers", 2},
                        {"hidden_size", 256},
                        {"intermediate_size", 320},
                        {"num_attention_heads", 4},
                        {"num_key_value_heads", 2},
                        {"vocab_size", 1000}},
                       folder.path());
    return Model(folder.path());
  }

  std::map<int64_t, Answer> complete(EngineSettings settings, Device& on,
                                     int64_t new_tokens) const {
    std::vector<Request> requests;
    Workload workload;
    for (const int length : {1, 7, 40, 150}) {
      Request& request = requests.emplace_back(Request{.max_new_tokens = new_tokens});
      for (int position = 0; position < length; ++position)
        request.prompt.tokens.push_back((length + 37 * position) % 1000);
      workload.add(request);
    }
    settings.rates = {1e9, 1e10, 1e11, 1e12};
    const auto engine = Engine::start({model, nullptr, settings, workload}, on);
    for (int64_t id = 0; id < std::ssize(requests); ++id) engine->submit(id, requests[id]);
    std::map<int64_t, Answer> completions;
    while (!engine->idle()) {
      for (const Completion& completion : engine->step())
        completions[completion.id] = completion.answers.at(0);
    }
    return completions;
  }

  TemporaryFolder folder;
  Model model = make_model();
};

TEST_P(EngineTest, EveryPlacementGivesTheSameTokensInFp32) {
  const auto expected = complete({.dtype = DType::fp32}, *open_cpu(), 5);
  for (const Tier tier : {Tier::device, Tier::host, Tier::disk}) {
    for (const auto& [id, completion] :
         complete({.dtype = DType::fp32, .placement = tier}, *device, 5)) {
      EXPECT_EQ(completion.tokens, expected.at(id).tokens);
      EXPECT_THAT(completion.logprobs,
                  testing::Pointwise(testing::FloatNear(1e-4F), expected.at(id).logprobs));
    }
  }
}

TEST_P(EngineTest, SixteenBitsStayWithinRounding) {
  const auto expected = complete({.dtype = DType::fp32}, *open_cpu(), 1);
  // The largest logits are near 1, and are allowed two units in the type's last place.
  for (const auto& [dtype, tolerance] : {std::pair{DType::bf16, 0x1p-6F}, {DType::fp16, 0x1p-9F}}) {
    if (dtype == DType::bf16 && !device->info().computes_bf16) continue;
    for (const auto& [id, completion] :
         complete({.dtype = dtype, .placement = Tier::disk}, *device, 1)) {
      EXPECT_NEAR(completion.logprobs.at(0), expected.at(id).logprobs.at(0), tolerance);
    }
  }
}

using FullGpuTest = EngineTest;

TEST_P(FullGpuTest, IsRefusedWithTheSizes) {
  const Buffer taken = device->allocate(device->free_bytes() - 64 * kMiB);
  EXPECT_THAT([&] { complete({}, *device, 1); },
              testing::ThrowsMessage<Error>(
                  testing::ContainsRegex("the GPU, .* free, and .*MiB is needed")));
}

SPILLWAY_ON_EACH_DEVICE(EngineTest);
INSTANTIATE_TEST_SUITE_P(Cuda, FullGpuTest, testing::Values(DeviceKind::cuda));

}  // namespace
}  // namespace spillway
