from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=100)


class UsedCoupon(models.Model):
    code = models.CharField(max_length=20, primary_key=True)


class Invoice(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
