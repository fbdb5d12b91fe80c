from vllm.platforms.interface import Platform, PlatformEnum


class FrontEndOnly(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
